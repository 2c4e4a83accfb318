// The real driver's functions that Spillway calls on its own behalf. They never pass a hook.
#pragma once

#include <cuda.h>

namespace spillway {

// X(member, exported symbol)
#define SPILLWAY_DRIVER_FUNCTIONS(X)                                   \
  X(driver_get_version, cuDriverGetVersion)                            \
  X(get_error_name, cuGetErrorName)                                    \
  X(device_get_count, cuDeviceGetCount)                                \
  X(device_get_attribute, cuDeviceGetAttribute)                        \
  X(device_get_uuid, cuDeviceGetUuid_v2)                               \
  X(device_can_access_peer, cuDeviceCanAccessPeer)                     \
  X(device_get_mem_pool, cuDeviceGetMemPool)                           \
  X(device_get_default_mem_pool, cuDeviceGetDefaultMemPool)            \
  X(device_get_graph_mem_attribute, cuDeviceGetGraphMemAttribute)      \
  X(device_total_mem, cuDeviceTotalMem_v2)                             \
  X(primary_ctx_get_state, cuDevicePrimaryCtxGetState)                 \
  X(primary_ctx_retain, cuDevicePrimaryCtxRetain)                      \
  X(primary_ctx_release, cuDevicePrimaryCtxRelease_v2)                 \
  X(ctx_get_current, cuCtxGetCurrent)                                  \
  X(ctx_push_current, cuCtxPushCurrent_v2)                             \
  X(ctx_pop_current, cuCtxPopCurrent_v2)                               \
  X(ctx_get_device, cuCtxGetDevice)                                    \
  X(ctx_synchronize, cuCtxSynchronize)                                 \
  X(ctx_get_stream_priority_range, cuCtxGetStreamPriorityRange)        \
  X(mem_get_info, cuMemGetInfo_v2)                                     \
  X(mem_alloc, cuMemAlloc_v2)                                          \
  X(mem_free, cuMemFree_v2)                                            \
  X(mem_host_alloc, cuMemHostAlloc)                                    \
  X(mem_free_host, cuMemFreeHost)                                      \
  X(mem_get_allocation_granularity, cuMemGetAllocationGranularity)     \
  X(mem_address_reserve, cuMemAddressReserve)                          \
  X(mem_address_free, cuMemAddressFree)                                \
  X(mem_create, cuMemCreate)                                           \
  X(mem_release, cuMemRelease)                                         \
  X(mem_map, cuMemMap)                                                 \
  X(mem_unmap, cuMemUnmap)                                             \
  X(mem_set_access, cuMemSetAccess)                                    \
  X(mem_export_to_shareable_handle, cuMemExportToShareableHandle)      \
  X(mem_import_from_shareable_handle, cuMemImportFromShareableHandle)  \
  X(mem_pool_get_attribute, cuMemPoolGetAttribute)                     \
  X(mem_get_address_range, cuMemGetAddressRange_v2)                    \
  X(pointer_get_attribute, cuPointerGetAttribute)                      \
  X(memcpy_async, cuMemcpyAsync)                                       \
  X(memcpy_3d_async, cuMemcpy3DAsync_v2)                               \
  X(memset_rows_8_async, cuMemsetD2D8Async)                            \
  X(memset_rows_16_async, cuMemsetD2D16Async)                          \
  X(memset_rows_32_async, cuMemsetD2D32Async)                          \
  X(memset_8_async, cuMemsetD8Async)                                   \
  X(memset_16_async, cuMemsetD16Async)                                 \
  X(memset_32_async, cuMemsetD32Async)                                 \
  X(stream_create_with_priority, cuStreamCreateWithPriority)           \
  X(stream_destroy, cuStreamDestroy_v2)                                \
  X(stream_synchronize, cuStreamSynchronize)                           \
  X(stream_query, cuStreamQuery)                                       \
  X(stream_get_ctx, cuStreamGetCtx)                                    \
  X(stream_get_id, cuStreamGetId)                                      \
  X(stream_is_capturing, cuStreamIsCapturing)                          \
  X(stream_get_capture_info, cuStreamGetCaptureInfo_v3)                \
  X(stream_wait_event, cuStreamWaitEvent)                              \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode)          \
  X(event_create, cuEventCreate)                                       \
  X(event_destroy, cuEventDestroy_v2)                                  \
  X(event_record, cuEventRecord)                                       \
  X(event_query, cuEventQuery)                                         \
  X(event_synchronize, cuEventSynchronize)                             \
  X(graph_get_nodes, cuGraphGetNodes)                                  \
  X(graph_get_edges, cuGraphGetEdges_v2)                               \
  X(graph_exec_get_flags, cuGraphExecGetFlags)                         \
  X(graph_kernel_node_get_attribute, cuGraphKernelNodeGetAttribute)    \
  X(graph_node_get_type, cuGraphNodeGetType)                           \
  X(graph_kernel_node_get_params, cuGraphKernelNodeGetParams_v2)       \
  X(graph_memcpy_node_get_params, cuGraphMemcpyNodeGetParams)          \
  X(graph_memset_node_get_params, cuGraphMemsetNodeGetParams)          \
  X(graph_host_node_get_params, cuGraphHostNodeGetParams)              \
  X(graph_record_node_get_event, cuGraphEventRecordNodeGetEvent)       \
  X(graph_wait_node_get_event, cuGraphEventWaitNodeGetEvent)           \
  X(graph_create, cuGraphCreate)                                       \
  X(graph_destroy, cuGraphDestroy)                                     \
  X(graph_add_memcpy_node, cuGraphAddMemcpyNode)                       \
  X(graph_memcpy_node_set_params, cuGraphMemcpyNodeSetParams)          \
  X(graph_exec_memcpy_node_set_params, cuGraphExecMemcpyNodeSetParams) \
  X(graph_upload, cuGraphUpload)                                       \
  X(graph_child_graph_node_get_graph, cuGraphChildGraphNodeGetGraph)   \
  X(module_load_data, cuModuleLoadData)                                \
  X(module_unload, cuModuleUnload)                                     \
  X(module_get_function, cuModuleGetFunction)                          \
  X(module_get_global, cuModuleGetGlobal_v2)                           \
  X(library_get_global, cuLibraryGetGlobal)                            \
  X(func_load, cuFuncLoad)                                             \
  X(func_get_param_info, cuFuncGetParamInfo)                           \
  X(kernel_get_param_info, cuKernelGetParamInfo)                       \
  X(func_get_name, cuFuncGetName)                                      \
  X(kernel_get_name, cuKernelGetName)                                  \
  X(func_get_attribute, cuFuncGetAttribute)                            \
  X(kernel_get_attribute, cuKernelGetAttribute)                        \
  X(launch_host_func, cuLaunchHostFunc)                                \
  X(launch_kernel_ex, cuLaunchKernelEx)                                \
  X(launch_kernel, cuLaunchKernel)

struct Driver {
  // NOLINTNEXTLINE(bugprone-macro-parentheses): declares a member.
#define SPILLWAY_DECLARE(member, symbol) decltype(&::symbol) member = nullptr;
  SPILLWAY_DRIVER_FUNCTIONS(SPILLWAY_DECLARE)
#undef SPILLWAY_DECLARE

  // Spelt out because toolkits differ: one renames the first, and 12.4 lacks the second.
  CUresult (*event_elapsed_time)(float*, CUevent, CUevent) = nullptr;
  CUresult (*ctx_record_event)(CUcontext, CUevent) = nullptr;  // null before driver 12.5

  // Fills the table. Returns the name of a needed function that is missing, or null.
  const char* load(void* (*find)(const char* symbol));

  // For callers that go on to unmap what the work uses. A wait that failed may have left it
  // running, so these wait once more before they report that.
  CUresult finish_stream(CUstream stream) const;
  CUresult finish_context() const;
  // For callers that forget the handle, and so cannot try again later.
  void release_for_good(CUmemGenericAllocationHandle handle) const;

  [[nodiscard]] const char* error_name(CUresult result) const;
};

}  // namespace spillway
