// Stands where Nsight would, through NVTX_INJECTION64_PATH, and prints each range to stdout.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>

namespace {

nvtxDomainHandle_t create_domain(const char* name) {
  std::printf("domain %s\n", name);
  return nullptr;
}

int push(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* range) {
  return std::printf("push %s %lu\n", range->message.ascii, range->payload.ullValue);
}

int pop(nvtxDomainHandle_t /*domain*/) { return std::puts("pop"); }

}  // namespace

extern "C" [[gnu::visibility("default")]] int InitializeInjectionNvtx2(
    NvtxGetExportTableFunc_t table_of) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(table_of(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  *table[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(create_domain);
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push);
  *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}
