// Times llama.cpp on fixed tokens, and prints a line for each phase as workloads/harness.py does.
//
//   llama_steps NAME VARIABLE [prefill] [decode] [--steps N] [--offload GIB]
//
// The environment variable names the model's file. --offload runs the peer instead: llama.cpp keeps
// about GIB of weights on the GPU, and leaves experts or else whole layers to the CPU.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gguf.h>
#include <llama-cpp.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>
#include <span>
#include <thread>

#include "support/base/hash.hpp"

namespace {

constexpr int kPromptTokens = 2048;
constexpr int kTokensPerStep = 8;  // decode takes this many steps for each of prefill's

void require(bool holds, const std::string& problem) {
  if (!holds) throw std::runtime_error(problem);
}

struct Options {
  std::string name;
  std::string model;
  std::vector<std::string> phases;
  int steps = 6;
  double offload_gib = 0;
};

Options parse(std::span<char*> words) {
  require(words.size() >= 2,
          "usage: llama_steps NAME VARIABLE PHASE... [--steps N] [--offload GIB]");
  const char* model = std::getenv(words[1]);  // NOLINT(concurrency-mt-unsafe): no thread runs yet
  require(model != nullptr, fmt::format("{} is not set", words[1]));
  Options options{words[0], model};
  for (std::size_t i = 2; i < words.size(); ++i) {
    const std::string word = words[i];
    if (word == "prefill" || word == "decode") {
      options.phases.push_back(word);
    } else if (word == "--steps" && ++i < words.size()) {
      options.steps = std::max(std::stoi(words[i]), 1);
    } else {
      require(word == "--offload" && ++i < words.size(), "cannot understand " + word);
      options.offload_gib = std::stod(words[i]);
    }
  }
  return options;
}

// The bytes of each layer, and of its experts alone.
struct Weights {
  std::vector<double> layers;
  std::vector<double> experts;
  double total = 0;
};

Weights weights_of(const std::string& path) {
  gguf_context* file = gguf_init_from_file(path.c_str(), {.no_alloc = true});
  require(file != nullptr, "cannot read " + path);
  Weights weights;
  for (std::int64_t i = 0; i < gguf_get_n_tensors(file); ++i) {
    const std::string name = gguf_get_tensor_name(file, i);
    const auto bytes = static_cast<double>(gguf_get_tensor_size(file, i));
    if (!name.starts_with("token_embd")) weights.total += bytes;  // that one is always the CPU's
    if (!name.starts_with("blk.")) continue;
    const std::size_t layer = std::stoul(name.substr(4));
    weights.layers.resize(std::max(weights.layers.size(), layer + 1));
    weights.experts.resize(weights.layers.size());
    weights.layers[layer] += bytes;
    if (name.find("_exps") != std::string::npos) weights.experts[layer] += bytes;
  }
  gguf_free(file);
  return weights;
}

llama_model_ptr load(const Options& options) {
  llama_model_params parameters = llama_model_default_params();
  const Weights weights = weights_of(options.model);
  const bool has_experts = std::ranges::any_of(weights.experts, std::identity());
  double excess = options.offload_gib > 0 ? weights.total - options.offload_gib * 0x1p30 : 0;
  std::vector<std::size_t> on_cpu;
  for (std::size_t layer = 0; layer < weights.layers.size() && excess > 0; ++layer) {
    on_cpu.push_back(layer);
    excess -= (has_experts ? weights.experts : weights.layers)[layer];
  }
  const std::string pattern = fmt::format(R"(blk\.({})\.ffn_.*_exps)", fmt::join(on_cpu, "|"));
  const llama_model_tensor_buft_override overrides[] = {
      {pattern.c_str(), ggml_backend_cpu_buffer_type()}, {nullptr, nullptr}};
  // The output counts as one more layer.
  parameters.n_gpu_layers =
      static_cast<int>(weights.layers.size() + 1 - (has_experts ? 0 : on_cpu.size()));
  if (has_experts && !on_cpu.empty()) parameters.tensor_buft_overrides = overrides;
  parameters.use_mmap = on_cpu.empty();  // pinned weights make the peer's prefill faster
  llama_model_ptr model(llama_model_load_from_file(options.model.c_str(), parameters));
  require(model != nullptr, "cannot load " + options.model);
  return model;
}

// Returns a hash of the last token's logits, for which it waits.
std::uint64_t feed(llama_context* context, int count, std::mt19937& random) {
  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
  std::vector<llama_token> tokens(count);
  for (llama_token& token : tokens) token = static_cast<llama_token>(random() % vocabulary);
  require(llama_decode(context, llama_batch_get_one(tokens.data(), count)) == 0, "a step failed");
  std::uint64_t hash = 0;
  for (const float logit : std::span(llama_get_logits_ith(context, -1), vocabulary)) {
    if (!std::isfinite(logit)) throw std::runtime_error("a logit is not finite");
    hash = spillway::hash_combine(hash, std::bit_cast<std::uint32_t>(logit));
  }
  return hash;
}

void measure(const std::string& row, int steps, const std::function<std::uint64_t()>& step) {
  const auto now = [] {
    return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch())
        .count();
  };
  std::uint64_t digest = 0;
  std::vector<double> seconds;
  double half_began = 0;
  for (int i = 0; i < steps; ++i) {
    const double start = now();
    if (i == steps / 2) half_began = start;
    digest = spillway::hash_combine(digest, step());
    seconds.push_back(now() - start);
  }
  std::vector<double> later(seconds.begin() + steps / 2, seconds.end());
  std::ranges::sort(later);
  fmt::print(R"({{"workload": "{}", "step_s": {:.5f}, "first_s": {:.5f}, "total_s": {:.3f}, )"
             R"("digest": "{:016x}", "steps_s": [{:.5f}], )"
             R"("later_half": {{"from": {:.6f}, "to": {:.6f}, "steps": {}}}}})"
             "\n",
             row, std::midpoint(later[(later.size() - 1) / 2], later[later.size() / 2]),
             seconds.front(), std::reduce(seconds.begin(), seconds.end()), digest,
             fmt::join(seconds, ", "), half_began, now(), later.size());
  std::fflush(stdout);
}

void run(const Options& options) {
  llama_backend_init();
  const llama_model_ptr model = load(options);
  llama_context_params parameters = llama_context_default_params();
  parameters.n_ctx = kPromptTokens + kTokensPerStep * options.steps;
  parameters.n_batch = parameters.n_ubatch = kPromptTokens;
  parameters.n_threads = parameters.n_threads_batch =
      static_cast<int>(std::thread::hardware_concurrency());
  const llama_context_ptr context(llama_init_from_model(model.get(), parameters));
  require(context != nullptr, "cannot make a context");
  std::mt19937 random;
  const auto prefill = [&] {
    llama_memory_clear(llama_get_memory(context.get()), false);
    return feed(context.get(), kPromptTokens, random);
  };
  for (const std::string& phase : options.phases) {
    const std::string row = options.name + "-" + phase;
    if (phase == "prefill") {
      measure(row, options.steps, prefill);
    } else {
      prefill();
      measure(row, kTokensPerStep * options.steps, [&] { return feed(context.get(), 1, random); });
    }
  }
}

}  // namespace

int main(int count, char** words) try {
  run(parse(std::span(words, count).subspan(1)));
} catch (const std::exception& error) {
  std::fprintf(stderr, "llama_steps: %s\n", error.what());
  return 1;
}
