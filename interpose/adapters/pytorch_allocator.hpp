// PyTorch's caching allocator, with or without expandable segments. It tells PyTorch's profiler of
// every tensor that it hands out or takes back, through a function in another library. Spillway
// exports that function too, and passes each call on.
#pragma once

namespace spillway::adapters::pytorch {

// Whether the allocation that this thread is making is the allocator's own. A segment that it gets
// from a user's allocator is not: that may hold other data, or be handed to others afterwards.
bool is_allocating();

}  // namespace spillway::adapters::pytorch
