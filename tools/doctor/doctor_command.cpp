#include "tools/doctor/doctor_command.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "tools/doctor/check.hpp"
#include "tools/output/json_writer.hpp"
#include "tools/output/terminal.hpp"

namespace spillway::inspect {
namespace {

std::pair<const char*, Style> look_of(Check::Verdict verdict) {
  if (verdict == Check::Verdict::ok) return {"ok", Style::green};
  if (verdict == Check::Verdict::warning) return {"warning", Style::yellow};
  return {"failed", Style::red};
}

std::string checks_as_text(const Checks& checks) {
  std::string text;
  int gpu = -1;
  for (const Check& check : checks) {
    if (std::exchange(gpu, check.gpu) != check.gpu)
      text += "\n" + paint(Style::bold, fmt::format("GPU {}", gpu)) + "\n";
    const auto [verdict, style] = look_of(check.verdict);
    text += fmt::format("{} {:<15} {}\n", paint(style, fmt::format("{:<8}", verdict)),
                        check.subject, printable(check.finding));
    if (!check.remedy.empty()) text += fmt::format("{:25}Remedy: {}.\n", "", check.remedy);
  }
  return text;
}

}  // namespace

int run_doctor(const LoadedSettings& loaded, bool as_json) {
  Checks checks = check_machine(loaded);
  for (Check& check : check_gpus()) checks.push_back(std::move(check));
  const auto failures = std::ranges::count(checks, Check::Verdict::failed, &Check::verdict);
  if (as_json) {
    JsonWriter json;
    json.field("ok", failures == 0);
    json.objects("checks", checks, [&](const Check& check) {
      json.field("check", check.subject);
      if (check.gpu >= 0) json.field("gpu", check.gpu);
      json.field("verdict", look_of(check.verdict).first);
      json.field("finding", check.finding);
      if (!check.remedy.empty()) json.field("remedy", check.remedy);
    });
    print(json.finish());
  } else {
    print(
        checks_as_text(checks) + "\n" +
        (failures == 0 ? "Spillway can page here.\n" : counted(failures, "check") + " failed.\n"));
  }
  return failures == 0 ? 0 : 1;
}

}  // namespace spillway::inspect
