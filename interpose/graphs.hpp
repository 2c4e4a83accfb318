// Follows what each executable graph holds, and launches it whole or cut. The code is in graphs/.
#pragma once

#include "interpose/describe.hpp"

namespace spillway::graphs {

CUresult launch(Process& process, Real<PFN_cuGraphLaunch_v10000> real, CUgraphExec executable,
                CUstream stream);

// Follows a launch while any stream is being captured.
void kernel_launched(Process& process, CUfunction function, CUstream stream);
void instantiated(Process& process, CUgraphExec executable, CUgraph graph);

bool has_to_run_whole(Process& process, CUgraphExec executable);

// A call that changes an executable, once the driver has answered it.
struct Change {
  Process& process;
  CUgraphExec executable;
  CUresult answer;
  const std::function<CUresult()>& repeat;  // the driver's call
  CUgraphNode* culprit = nullptr;           // where an update of the whole graph names it
};

// Each takes the call's other arguments, and returns what the program is to get.
CUresult follow(const Change& change, CUgraph graph, CUgraphExecUpdateResultInfo* outcome);
CUresult follow(const Change& change, CUgraph graph, CUgraphNode* culprit,
                CUgraphExecUpdateResult* outcome);
CUresult follow(const Change& change, CUgraphNode node, CUgraph child);
CUresult follow(const Change& change, CUgraphNode node, const CUgraphNodeParams* any);
CUresult follow(const Change& change, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* kernel);
CUresult follow(const Change& change, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1* kernel);
CUresult follow(const Change& change, CUgraphNode node, const CUDA_MEMCPY3D* copy, CUcontext);
CUresult follow(const Change& change, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS* fill,
                CUcontext);
CUresult follow(const Change& change, CUgraphNode node, const CUDA_HOST_NODE_PARAMS* call);
CUresult follow(const Change& change, CUgraphNode node, CUevent event);
CUresult follow(const Change& change, CUgraphNode node, unsigned is_enabled);

// Comes before a call that can release the executable's user objects. The driver keeps those alive
// only for the launches that it knows of.
void await_cut_launches(Process& process, CUgraphExec executable);

CUresult retain_user_object(Process& process, Real<PFN_cuGraphRetainUserObject_v11030> real,
                            CUgraph graph, CUuserObject object, unsigned count, unsigned flags);
CUresult destroy_event(Process& process, Real<PFN_cuEventDestroy_v4000> real, CUevent event);
CUresult destroy(Process& process, Real<PFN_cuGraphExecDestroy_v10000> real,
                 CUgraphExec executable);

// The memory that the driver looks at when it is given these: that of copies and memsets.
void describe_part(describe::Call& call, CUgraph graph);
void describe_part(describe::Call& call, CUgraphExec executable);
void describe_part(describe::Call& call, const CUgraphNodeParams* any);
void describe_part(describe::Call& call, const CUDA_MEMCPY3D* copy);
void describe_part(describe::Call& call, const CUDA_MEMSET_NODE_PARAMS* fill);
void describe_part(describe::Call& call, const CUDA_BATCH_MEM_OP_NODE_PARAMS* operations);
void describe_part(describe::Call& call, const GraphSteps* steps);
void describe_part(describe::Call& call, const GraphStep& step);

}  // namespace spillway::graphs
