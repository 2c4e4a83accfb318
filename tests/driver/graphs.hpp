#pragma once

#include "tests/driver/program.hpp"

template <typename Submit>
CUgraphExec captured(CUstream stream, Submit submit,
                     CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  MUST(cuStreamBeginCapture(stream, mode));
  submit();
  MUST(cuStreamEndCapture(stream, &graph));
  MUST(cuGraphInstantiateWithFlags(&executable, graph, 0));
  MUST(cuGraphDestroy(graph));
  return executable;
}
