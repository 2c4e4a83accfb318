// Gets the driver to take a change of copies that it refuses only for where their pages lie.
#pragma once

#include "interpose/graphs.hpp"

namespace spillway::graphs {

// Whether the step is a copy of which a new node could be made.
bool is_sound(Process& process, const GraphStep& step, CUcontext context);

// Each repeats the change, in a way that the driver takes. If it fails, nothing has changed.
// `fresh` are the steps of the graph that the whole executable is updated to.
CUresult insist_on_update(const Change& change, std::span<const GraphStep> fresh);
// `fresh` take the place of `old`, which are those of one node.
CUresult insist_on_node(const Change& change, const ExecutableGraph& graph,
                        std::span<const GraphStep> old, std::span<const GraphStep> fresh);

}  // namespace spillway::graphs
