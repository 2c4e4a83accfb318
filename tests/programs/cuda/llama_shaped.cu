// Uses CUDA as llama.cpp does: one buffer for all weights, a scratch pool that it maps itself,
// pointer tables built by a kernel, and a graph that is captured again and updated for every token.
// The arithmetic is on integers, so every run is exact.
#include "tests/programs/cuda/growing_pool.cuh"
#include "tests/programs/cuda/runtime.cuh"
#include "tests/programs/cuda/scrambled.hpp"

namespace {

using std::uint32_t;
using std::uint64_t;

constexpr uint64_t kWidth = 1024;
constexpr uint64_t kHeads = 8;
constexpr uint64_t kLayers = 10;
constexpr uint64_t kMatrixWords = kWidth * kWidth;
constexpr uint64_t kLayerWords = kHeads * kMatrixWords;
constexpr uint64_t kScoreRowsPerToken = 256;
constexpr int kPromptTokens = 2;
constexpr int kTokens = 8;
constexpr unsigned kThreads = 256;

struct Product {
  const uint32_t* matrix;
  const uint32_t* input;
  uint32_t* output;
};

__global__ void embed(uint32_t* state, uint32_t token) {
  across_grid(kWidth, [=](uint64_t i) { state[i] = scrambled(token + i); });
}

__global__ void build_table(Product* table, const uint32_t* layer, const uint32_t* state,
                            uint32_t* heads) {
  across_grid(kHeads, [=](uint64_t head) {
    table[head] = {layer + head * kMatrixWords, state, heads + head * kWidth};
  });
}

__global__ void multiply_batch(const Product* table) {
  across_grid(kHeads * kWidth, [=](uint64_t i) {
    const Product product = table[i / kWidth];
    uint32_t sum = 0;
    for (uint64_t row = 0; row < kWidth; ++row) {
      sum += product.matrix[row * kWidth + i % kWidth] * product.input[row];
    }
    product.output[i % kWidth] = sum;
  });
}

__global__ void score(uint32_t* scores, uint64_t rows, const uint32_t* heads) {
  across_grid(rows * kWidth,
              [=](uint64_t i) { scores[i] = scrambled(heads[i % (kHeads * kWidth)] + i); });
}

// The state stays odd, so that every bit of every weight counts.
__global__ void fold(uint32_t* state, const uint32_t* scores, uint64_t rows) {
  across_grid(kWidth, [=](uint64_t column) {
    uint32_t sum = 0;
    for (uint64_t row = 0; row < rows; ++row) sum += scores[row * kWidth + column];
    state[column] = sum | 1;
  });
}

class Model {
 public:
  Model() {
    MUST(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    std::vector<uint32_t> layer(kLayerWords);
    for (uint64_t first = 0; first < kLayers * kLayerWords; first += kLayerWords) {
      for (uint64_t i = 0; i < kLayerWords; ++i) layer[i] = scrambled(first + i);
      MUST(cudaMemcpyAsync(weights_ + first, layer.data(), kLayerWords * sizeof(uint32_t),
                           cudaMemcpyHostToDevice, cudaStreamPerThread));
      MUST(cudaStreamSynchronize(cudaStreamPerThread));
    }
  }

  // The scores grow with the position, so the pool grows too, also during a capture.
  void launch(uint32_t token, int position) {
    const uint64_t rows = (position + 1) * kScoreRowsPerToken;
    embed<<<kWidth / kThreads, kThreads, 0, stream_>>>(state_, token);
    for (uint64_t layer = 0; layer < kLayers; ++layer) {
      auto* scores = pool_.push<uint32_t>(rows * kWidth);
      auto* heads = pool_.push<uint32_t>(kHeads * kWidth);
      auto* table = pool_.push<Product>(kHeads);
      build_table<<<1, kHeads, 0, stream_>>>(table, weights_ + layer * kLayerWords, state_, heads);
      multiply_batch<<<kHeads * kWidth / kThreads, kThreads, 0, stream_>>>(table);
      score<<<rows, kThreads, 0, stream_>>>(scores, rows, heads);
      fold<<<kWidth / kThreads, kThreads, 0, stream_>>>(state_, scores, rows);
      pool_.pop_all();
    }
  }

  void launch_as_graph(uint32_t token, int position) {
    cudaGraph_t graph = nullptr;
    MUST(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed));
    launch(token, position);
    MUST(cudaStreamEndCapture(stream_, &graph));
    if (executable_ == nullptr) {
      MUST(cudaGraphInstantiate(&executable_, graph, 0));
    } else {
      cudaGraphExecUpdateResultInfo update{};
      MUST(cudaGraphExecUpdate(executable_, graph, &update));
    }
    MUST(cudaGraphDestroy(graph));
    MUST(cudaGraphLaunch(executable_, stream_));
  }

  void add_state_to(Digest& digest) const { digest.add(state_, kWidth, stream_); }

 private:
  // These come first, since they make the context that the pool needs.
  uint32_t* weights_ = device_array<uint32_t>(kLayers * kLayerWords);
  uint32_t* state_ = device_array<uint32_t>(kWidth);
  GrowingPool pool_;
  cudaStream_t stream_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace

int main() {
  Model model;
  Digest digest;
  for (int position = 0; position < kTokens; ++position) {
    const auto token = static_cast<uint32_t>(digest.value());
    if (position < kPromptTokens) {
      model.launch(token, position);
    } else {
      model.launch_as_graph(token, position);
    }
    model.add_state_to(digest);
  }
  digest.print();
}
