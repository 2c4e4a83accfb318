// A stand-in for XLA's plugin. Its client is the text of the options that it was given.
#include <span>
#include <string>

#include "interpose/adapters/pjrt_abi.hpp"

namespace {

using namespace spillway::adapters::pjrt;

void* describe_options(CreateClientArguments* arguments) {
  static std::string text;
  text.clear();
  for (const Option& option : std::span(arguments->options, arguments->option_count)) {
    text += std::string(option.name, option.name_size) + "=";
    if (option.type == Option::kText) text += std::string(option.value.text, option.value_size);
    if (option.type == Option::kFloat) text += std::to_string(option.value.number).substr(0, 3);
    if (option.type == Option::kBool) text += option.value.flag ? "yes" : "no";
    text += " ";
  }
  return text.data();
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const Api* GetPjrtApi() {
  static const Api api{sizeof api, nullptr, kVersionStructSize, nullptr, 0,
                       90,         {},      describe_options};
  return &api;
}
