// Every hooked entry point: its exported symbol, its type, and what the hook does. The exports,
// dlsym and both resolvers all come from these rows, so a new entry point is one more of them.
//
// _PTSZ and _PTDS rows also hook the variant that defaults to the per-thread stream.
// The includer defines SPILLWAY_ROW(identifier, "symbol", Type, per_thread, Hook).
#define HOOK(symbol, Type, ...) SPILLWAY_ROW(row_##symbol, #symbol, Type, false, __VA_ARGS__)
#define HOOK_PTSZ(symbol, Type, ...) SPILLWAY_ROW(row_##symbol, #symbol, Type, false, __VA_ARGS__) \
  SPILLWAY_ROW(row_##symbol##_ptsz, #symbol "_ptsz", Type, true, __VA_ARGS__)
#define HOOK_PTDS(symbol, Type, ...) SPILLWAY_ROW(row_##symbol, #symbol, Type, false, __VA_ARGS__) \
  SPILLWAY_ROW(row_##symbol##_ptds, #symbol "_ptds", Type, true, __VA_ARGS__)

HOOK(cuInit, PFN_cuInit_v2000, Initialise)
HOOK(cuGetProcAddress, PFN_cuGetProcAddress_v11030, Resolve)
HOOK(cuGetProcAddress_v2, PFN_cuGetProcAddress_v12000, Resolve)

// Paged memory
HOOK(cuMemAlloc_v2, PFN_cuMemAlloc_v3020, By<memory::allocate>)
HOOK(cuMemAllocPitch_v2, PFN_cuMemAllocPitch_v3020, By<memory::allocate_pitched>)
HOOK(cuMemFree_v2, PFN_cuMemFree_v3020, By<memory::free>)
HOOK_PTSZ(cuMemFreeAsync, PFN_cuMemFreeAsync_v11020, By<memory::free_async>)
HOOK(cuMemGetInfo_v2, PFN_cuMemGetInfo_v3020, By<queries::memory_info>)
HOOK(cuDeviceTotalMem_v2, PFN_cuDeviceTotalMem_v3020, By<queries::total_memory>)
HOOK(cuMemGetAddressRange_v2, PFN_cuMemGetAddressRange_v3020, By<queries::address_range>)
HOOK(cuPointerGetAttribute, PFN_cuPointerGetAttribute_v4000, By<queries::pointer_attribute>)
HOOK(cuPointerGetAttributes, PFN_cuPointerGetAttributes_v7000, By<queries::pointer_attributes>)

// Ways to reach paged memory from outside the gate
HOOK(cuPointerSetAttribute, PFN_cuPointerSetAttribute_v6000, By<memory::set_pointer_attribute>)
HOOK(cuMemGetHandleForAddressRange, PFN_cuMemGetHandleForAddressRange_v11070, By<memory::export_range>)
HOOK(cuMemRetainAllocationHandle, PFN_cuMemRetainAllocationHandle_v11000, By<memory::retain_handle>)
HOOK(cuTexObjectCreate, PFN_cuTexObjectCreate_v5000, Gated<describe::texture_object>)
HOOK(cuTexRefSetAddress_v2, PFN_cuTexRefSetAddress_v3020, Gated<describe::texture_reference>)
HOOK(cuTexRefSetAddress2D_v2, PFN_cuTexRefSetAddress2D_v4010, Gated<describe::texture_reference_2d>)
HOOK(cuTexRefSetAddress2D_v3, PFN_cuTexRefSetAddress2D_v4010, Gated<describe::texture_reference_2d>)

// Launches
HOOK_PTSZ(cuLaunchKernel, PFN_cuLaunchKernel_v4000, Launch<describe::kernel>)
HOOK_PTSZ(cuLaunchKernelEx, PFN_cuLaunchKernelEx_v11060, Launch<describe::kernel_ex>)
HOOK_PTSZ(cuLaunchCooperativeKernel, PFN_cuLaunchCooperativeKernel_v9000, Launch<describe::cooperative_kernel>)
HOOK(cuLaunchCooperativeKernelMultiDevice, PFN_cuLaunchCooperativeKernelMultiDevice_v9000, By<lifecycle::launch_on_many_devices>)
HOOK(cuLaunch, PFN_cuLaunch_v2000, Launch<describe::old_launch>)
HOOK(cuLaunchGrid, PFN_cuLaunchGrid_v2000, Launch<describe::old_launch>)
HOOK(cuLaunchGridAsync, PFN_cuLaunchGridAsync_v2000, Launch<describe::old_launch_async>)

// Graphs
HOOK_PTSZ(cuGraphLaunch, PFN_cuGraphLaunch_v10000, Launch<describe::graph>)
HOOK_PTSZ(cuGraphUpload, PFN_cuGraphUpload_v11010, BuildsGraph)
HOOK(cuGraphInstantiate, OldGraphInstantiate, BuildsGraph)
HOOK(cuGraphInstantiate_v2, OldGraphInstantiate, BuildsGraph)
HOOK(cuGraphInstantiateWithFlags, PFN_cuGraphInstantiateWithFlags_v11040, BuildsGraph)
HOOK_PTSZ(cuGraphInstantiateWithParams, PFN_cuGraphInstantiateWithParams_v12000, BuildsGraph)
HOOK(cuGraphClone, PFN_cuGraphClone_v10000, BuildsGraph)
HOOK(cuGraphAddChildGraphNode, PFN_cuGraphAddChildGraphNode_v10000, BuildsGraph)
HOOK(cuGraphAddMemcpyNode, PFN_cuGraphAddMemcpyNode_v10000, BuildsGraph)
HOOK(cuGraphAddMemsetNode, PFN_cuGraphAddMemsetNode_v10000, BuildsGraph)
HOOK(cuGraphAddBatchMemOpNode, PFN_cuGraphAddBatchMemOpNode_v11070, BuildsGraph)
HOOK(cuGraphAddNode, OldGraphAddNode, BuildsGraph)
HOOK(cuGraphAddNode_v2, PFN_cuGraphAddNode_v12030, BuildsGraph)
HOOK(cuGraphNodeSetParams, PFN_cuGraphNodeSetParams_v12020, BuildsGraph)
HOOK(cuGraphMemcpyNodeSetParams, PFN_cuGraphMemcpyNodeSetParams_v10000, BuildsGraph)
HOOK(cuGraphMemsetNodeSetParams, PFN_cuGraphMemsetNodeSetParams_v10000, BuildsGraph)
HOOK(cuGraphBatchMemOpNodeSetParams, PFN_cuGraphBatchMemOpNodeSetParams_v11070, BuildsGraph)
HOOK(cuGraphExecUpdate, OldGraphExecUpdate, BuildsGraph)
HOOK(cuGraphExecUpdate_v2, PFN_cuGraphExecUpdate_v12000, BuildsGraph)
HOOK(cuGraphExecNodeSetParams, PFN_cuGraphExecNodeSetParams_v12020, BuildsGraph)
HOOK(cuGraphExecMemcpyNodeSetParams, PFN_cuGraphExecMemcpyNodeSetParams_v10020, BuildsGraph)
HOOK(cuGraphExecMemsetNodeSetParams, PFN_cuGraphExecMemsetNodeSetParams_v10020, BuildsGraph)
HOOK(cuGraphExecBatchMemOpNodeSetParams, PFN_cuGraphExecBatchMemOpNodeSetParams_v11070, BuildsGraph)
HOOK(cuGraphExecChildGraphNodeSetParams, PFN_cuGraphExecChildGraphNodeSetParams_v11010, BuildsGraph)
HOOK_PTSZ(cuStreamBeginCapture, OldBeginCapture, BeginsCapture)
HOOK_PTSZ(cuStreamBeginCapture_v2, PFN_cuStreamBeginCapture_v10010, BeginsCapture)
HOOK_PTSZ(cuStreamBeginCaptureToGraph, PFN_cuStreamBeginCaptureToGraph_v12030, BeginsCapture)
HOOK_PTSZ(cuStreamEndCapture, PFN_cuStreamEndCapture_v10000, By<lifecycle::end_capture>)
HOOK(cuStreamDestroy, PFN_cuStreamDestroy_v4000, By<lifecycle::destroy_stream>)
HOOK(cuStreamDestroy_v2, PFN_cuStreamDestroy_v4000, By<lifecycle::destroy_stream>)

// Copies
HOOK_PTDS(cuMemcpy, PFN_cuMemcpy_v4000, Gated<describe::copy>)
HOOK_PTSZ(cuMemcpyAsync, PFN_cuMemcpyAsync_v4000, Async<describe::copy>)
HOOK_PTDS(cuMemcpyDtoD_v2, PFN_cuMemcpyDtoD_v3020, Gated<describe::device_to_device>)
HOOK_PTSZ(cuMemcpyDtoDAsync_v2, PFN_cuMemcpyDtoDAsync_v3020, Async<describe::device_to_device>)
HOOK_PTDS(cuMemcpyHtoD_v2, PFN_cuMemcpyHtoD_v3020, Gated<describe::host_to_device>)
HOOK_PTSZ(cuMemcpyHtoDAsync_v2, PFN_cuMemcpyHtoDAsync_v3020, Async<describe::host_to_device>)
HOOK_PTDS(cuMemcpyDtoH_v2, PFN_cuMemcpyDtoH_v3020, Gated<describe::device_to_host>)
HOOK_PTSZ(cuMemcpyDtoHAsync_v2, PFN_cuMemcpyDtoHAsync_v3020, Async<describe::device_to_host>)
HOOK_PTDS(cuMemcpyPeer, PFN_cuMemcpyPeer_v4000, Gated<describe::peer_copy>)
HOOK_PTSZ(cuMemcpyPeerAsync, PFN_cuMemcpyPeerAsync_v4000, Async<describe::peer_copy>)
HOOK_PTDS(cuMemcpyDtoA_v2, PFN_cuMemcpyDtoA_v3020, Gated<describe::device_to_array>)
HOOK_PTDS(cuMemcpyAtoD_v2, PFN_cuMemcpyAtoD_v3020, Gated<describe::array_to_device>)
HOOK_PTDS(cuMemcpy2D_v2, PFN_cuMemcpy2D_v3020, Gated<describe::copy_2d>)
HOOK_PTDS(cuMemcpy2DUnaligned_v2, PFN_cuMemcpy2DUnaligned_v3020, Gated<describe::copy_2d>)
HOOK_PTSZ(cuMemcpy2DAsync_v2, PFN_cuMemcpy2DAsync_v3020, Async<describe::copy_2d>)
HOOK_PTDS(cuMemcpy3D_v2, PFN_cuMemcpy3D_v3020, Gated<describe::copy_3d>)
HOOK_PTSZ(cuMemcpy3DAsync_v2, PFN_cuMemcpy3DAsync_v3020, Async<describe::copy_3d>)
HOOK_PTDS(cuMemcpy3DPeer, PFN_cuMemcpy3DPeer_v4000, Gated<describe::peer_copy_3d>)
HOOK_PTSZ(cuMemcpy3DPeerAsync, PFN_cuMemcpy3DPeerAsync_v4000, Async<describe::peer_copy_3d>)
#if CUDA_VERSION >= 12080
HOOK_PTSZ(cuMemcpyBatchAsync, PFN_cuMemcpyBatchAsync_v12080, Async<describe::copy_batch>)
HOOK_PTSZ(cuMemcpy3DBatchAsync, PFN_cuMemcpy3DBatchAsync_v12080, Async<describe::copy_batch_3d>)
HOOK_PTSZ(cuMemBatchDecompressAsync, PFN_cuMemBatchDecompressAsync_v12060, Async<describe::decompress>)
#endif
#if CUDA_VERSION >= 13000
HOOK_PTSZ(cuMemcpyBatchAsync_v2, PFN_cuMemcpyBatchAsync_v13000, Async<describe::copy_batch>)
HOOK_PTSZ(cuMemcpy3DBatchAsync_v2, PFN_cuMemcpy3DBatchAsync_v13000, Async<describe::copy_batch_3d>)
#endif

// Memsets
HOOK_PTDS(cuMemsetD8_v2, PFN_cuMemsetD8_v3020, Gated<describe::fill<std::uint8_t>>)
HOOK_PTDS(cuMemsetD16_v2, PFN_cuMemsetD16_v3020, Gated<describe::fill<std::uint16_t>>)
HOOK_PTDS(cuMemsetD32_v2, PFN_cuMemsetD32_v3020, Gated<describe::fill<std::uint32_t>>)
HOOK_PTSZ(cuMemsetD8Async, PFN_cuMemsetD8Async_v3020, Async<describe::fill<std::uint8_t>>)
HOOK_PTSZ(cuMemsetD16Async, PFN_cuMemsetD16Async_v3020, Async<describe::fill<std::uint16_t>>)
HOOK_PTSZ(cuMemsetD32Async, PFN_cuMemsetD32Async_v3020, Async<describe::fill<std::uint32_t>>)
HOOK_PTDS(cuMemsetD2D8_v2, PFN_cuMemsetD2D8_v3020, Gated<describe::fill_2d<std::uint8_t>>)
HOOK_PTDS(cuMemsetD2D16_v2, PFN_cuMemsetD2D16_v3020, Gated<describe::fill_2d<std::uint16_t>>)
HOOK_PTDS(cuMemsetD2D32_v2, PFN_cuMemsetD2D32_v3020, Gated<describe::fill_2d<std::uint32_t>>)
HOOK_PTSZ(cuMemsetD2D8Async, PFN_cuMemsetD2D8Async_v3020, Async<describe::fill_2d<std::uint8_t>>)
HOOK_PTSZ(cuMemsetD2D16Async, PFN_cuMemsetD2D16Async_v3020, Async<describe::fill_2d<std::uint16_t>>)
HOOK_PTSZ(cuMemsetD2D32Async, PFN_cuMemsetD2D32Async_v3020, Async<describe::fill_2d<std::uint32_t>>)

// Stream memory operations
HOOK_PTSZ(cuStreamWriteValue32, PFN_cuStreamWriteValue32_v11070, Gated<describe::stream_word>)
HOOK_PTSZ(cuStreamWriteValue32_v2, PFN_cuStreamWriteValue32_v11070, Gated<describe::stream_word>)
HOOK_PTSZ(cuStreamWriteValue64, PFN_cuStreamWriteValue64_v11070, Gated<describe::stream_word>)
HOOK_PTSZ(cuStreamWriteValue64_v2, PFN_cuStreamWriteValue64_v11070, Gated<describe::stream_word>)
HOOK_PTSZ(cuStreamWaitValue32, PFN_cuStreamWaitValue32_v11070, Gated<describe::stream_word>)
HOOK_PTSZ(cuStreamWaitValue32_v2, PFN_cuStreamWaitValue32_v11070, Gated<describe::stream_word>)
HOOK_PTSZ(cuStreamWaitValue64, PFN_cuStreamWaitValue64_v11070, Gated<describe::stream_word>)
HOOK_PTSZ(cuStreamWaitValue64_v2, PFN_cuStreamWaitValue64_v11070, Gated<describe::stream_word>)
HOOK_PTSZ(cuStreamBatchMemOp, PFN_cuStreamBatchMemOp_v11070, Gated<describe::stream_words>)
HOOK_PTSZ(cuStreamBatchMemOp_v2, PFN_cuStreamBatchMemOp_v11070, Gated<describe::stream_words>)

// Contexts and code
HOOK(cuCtxCreate_v2, OldContextCreate, CreatesContext)
HOOK(cuCtxCreate_v3, OldContextCreateWithAffinity, CreatesContext)
#if CUDA_VERSION >= 12050
HOOK(cuCtxCreate_v4, PFN_cuCtxCreate_v12050, CreatesContext)
#endif
HOOK(cuDevicePrimaryCtxRetain, PFN_cuDevicePrimaryCtxRetain_v7000, CreatesContext)
HOOK(cuCtxDestroy, PFN_cuCtxDestroy_v4000, By<lifecycle::destroy_context>)
HOOK(cuCtxDestroy_v2, PFN_cuCtxDestroy_v4000, By<lifecycle::destroy_context>)
HOOK(cuDevicePrimaryCtxRelease, PFN_cuDevicePrimaryCtxRelease_v11000, By<lifecycle::release_primary>)
HOOK(cuDevicePrimaryCtxRelease_v2, PFN_cuDevicePrimaryCtxRelease_v11000, By<lifecycle::release_primary>)
HOOK(cuDevicePrimaryCtxReset, PFN_cuDevicePrimaryCtxReset_v11000, By<lifecycle::reset_primary>)
HOOK(cuDevicePrimaryCtxReset_v2, PFN_cuDevicePrimaryCtxReset_v11000, By<lifecycle::reset_primary>)
HOOK(cuCtxEnablePeerAccess, PFN_cuCtxEnablePeerAccess_v4000, By<lifecycle::enable_peer_access>)
HOOK(cuModuleLoad, PFN_cuModuleLoad_v2000, NeedsRoom)
HOOK(cuModuleLoadData, PFN_cuModuleLoadData_v2000, NeedsRoom)
HOOK(cuModuleLoadDataEx, PFN_cuModuleLoadDataEx_v2010, NeedsRoom)
HOOK(cuModuleLoadFatBinary, PFN_cuModuleLoadFatBinary_v2000, NeedsRoom)
HOOK(cuModuleGetFunction, PFN_cuModuleGetFunction_v2000, NeedsRoom)
HOOK(cuLibraryLoadData, PFN_cuLibraryLoadData_v12000, NeedsRoom)
HOOK(cuLibraryLoadFromFile, PFN_cuLibraryLoadFromFile_v12000, NeedsRoom)
HOOK(cuLibraryGetModule, PFN_cuLibraryGetModule_v12000, NeedsRoom)
HOOK(cuKernelGetFunction, PFN_cuKernelGetFunction_v12000, NeedsRoom)
HOOK(cuModuleUnload, PFN_cuModuleUnload_v2000, UnloadsCode)
HOOK(cuLibraryUnload, PFN_cuLibraryUnload_v12000, UnloadsCode)

// Memory that is not paged
HOOK(cuArrayCreate_v2, PFN_cuArrayCreate_v3020, NeedsRoom)
HOOK(cuArray3DCreate_v2, PFN_cuArray3DCreate_v3020, NeedsRoom)
HOOK(cuMemCreate, PFN_cuMemCreate_v10020, By<memory::create_handle>)
HOOK(cuMemAddressReserve, PFN_cuMemAddressReserve_v10020, GivesForeign)
HOOK(cuMemAddressFree, PFN_cuMemAddressFree_v10020, TakesForeign)
HOOK(cuMemAllocHost_v2, PFN_cuMemAllocHost_v3020, GivesForeign)
HOOK(cuMemHostAlloc, PFN_cuMemHostAlloc_v2020, GivesForeign)
HOOK(cuMemFreeHost, PFN_cuMemFreeHost_v2000, TakesForeign)
HOOK(cuMemHostRegister, PFN_cuMemHostRegister_v6050, By<memory::register_host>)
HOOK(cuMemHostRegister_v2, PFN_cuMemHostRegister_v6050, By<memory::register_host>)
HOOK(cuMemHostUnregister, PFN_cuMemHostUnregister_v4000, TakesForeign)
HOOK(cuMemAllocManaged, PFN_cuMemAllocManaged_v6000, GivesForeign)
HOOK_PTSZ(cuMemAllocAsync, PFN_cuMemAllocAsync_v11020, GivesForeignOnDevice)
HOOK_PTSZ(cuMemAllocFromPoolAsync, PFN_cuMemAllocFromPoolAsync_v11020, GivesForeignOnDevice)
HOOK(cuModuleGetGlobal_v2, PFN_cuModuleGetGlobal_v3020, GivesVariable)
HOOK(cuLibraryGetGlobal, PFN_cuLibraryGetGlobal_v12000, GivesVariable)
HOOK(cuLibraryGetManaged, PFN_cuLibraryGetManaged_v12000, GivesVariable)

#undef HOOK
#undef HOOK_PTSZ
#undef HOOK_PTDS
