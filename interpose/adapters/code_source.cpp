#include "interpose/adapters/code_source.hpp"

#include "interpose/adapters/cudnn.hpp"
#include "interpose/adapters/ggml.hpp"
#include "interpose/adapters/pytorch.hpp"
#include "interpose/adapters/xla.hpp"

namespace spillway::adapters {

std::optional<Adapter> adapter_for(const CodeSource& source) {
  if (is_pytorch(source)) return Adapter::pytorch_kernels;
  if (is_cudnn(source)) return Adapter::cudnn_kernels;
  if (is_ggml(source)) return Adapter::ggml_kernels;
  if (is_xla(source)) return Adapter::xla_kernels;
  return std::nullopt;
}

}  // namespace spillway::adapters
