"""A graph that uses more than the budget, whose weights move and change between replays."""

import sys

import torch

from tensors import WIDTH, Layers, noise, report, stir

BATCH = 16


def replay_often(model, replay):
    results = []
    for _ in range(4):
        results.append(replay(noise(BATCH, WIDTH)).clone())
        stir(model.parameters())
    return results


def captured(model):
    static_rows = noise(BATCH, WIDTH)
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        model(static_rows)  # cuBLAS cannot start during a capture
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        static_result = model(static_rows)

    def replay(rows):
        static_rows.copy_(rows)
        graph.replay()
        return static_result

    return replay_often(model, replay)


def compiled(model):
    replays = []
    real_replay = torch.cuda.CUDAGraph.replay

    def counted_replay(graph):
        replays.append(graph)
        real_replay(graph)

    torch.cuda.CUDAGraph.replay = counted_replay
    results = replay_often(model, torch.compile(model, mode="reduce-overhead", fullgraph=True))
    assert replays, "torch.compile used no CUDA graph"
    return results


with torch.no_grad():
    report({"captured": captured, "compiled": compiled}[sys.argv[1]](Layers()))
