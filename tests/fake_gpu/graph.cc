// Captured graphs, and their launches.
#include <algorithm>
#include <deque>

#include "tests/fake_gpu/state.h"

namespace peermap::fake_gpu {

struct Graph {
  struct Node {
    size_t index;
    Work work;
    std::vector<void*> parents;
  };

  uint64_t id = 0;
  // The work refers to it.
  std::shared_ptr<Stream> stream;
  std::deque<Node> nodes;
  std::vector<std::shared_ptr<void>> kept;
};

namespace {

size_t IndexOf(void* node) { return static_cast<Graph::Node*>(node)->index; }

// Splits the nodes into chains in which each depends on the one before.
std::vector<std::vector<size_t>> Chains(const Graph& graph) {
  std::vector<std::vector<size_t>> chains;
  for (const Graph::Node& node : graph.nodes) {
    auto chain = std::ranges::find_if(chains, [&](const std::vector<size_t>& candidate) {
      return std::ranges::count(node.parents, candidate.back(), IndexOf) != 0;
    });
    (chain != chains.end() ? *chain : chains.emplace_back()).push_back(node.index);
  }
  return chains;
}

void RunGraph(Lock& lock, const Graph& graph) {
  std::vector<bool> ended(graph.nodes.size());
  const auto chains = Chains(graph);
  const auto run = [&](Lock& held, const std::vector<size_t>& chain) {
    for (const size_t index : chain) {
      const Graph::Node& node = graph.nodes[index];
      for (void* parent : node.parents)
        Gpu().progress.wait(held, [&]() -> bool { return ended[IndexOf(parent)]; });
      node.work(held);
      ended[index] = true;
      if (chains.size() > 1) Gpu().progress.notify_all();
    }
  };
  std::vector<std::jthread> branches;
  for (size_t i = 1; i < chains.size(); ++i) {
    branches.emplace_back([&, i] {
      Lock own(Gpu().mutex);
      run(own, chains[i]);
    });
  }
  if (!chains.empty()) run(lock, chains[0]);
  lock.unlock();
  branches.clear();
  lock.lock();
}

Code FindCapturing(std::shared_ptr<Stream>* found, void* stream) {
  FAKE_GPU_TRY(FindStream(found, stream));
  FAKE_GPU_TRY(CheckNoImplicitCapture(**found));
  return (*found)->capture == CaptureStatus::kActive ? kOk : kIllegalState;
}

}  // namespace

void BeginGraph(const std::shared_ptr<Stream>& stream) {
  stream->graph = std::make_shared<Graph>(++Gpu().last_id, stream);
  stream->tips.clear();
  Gpu().graphs[stream->graph.get()] = stream->graph;
}

void AddToGraph(Stream& stream, Work work) {
  std::deque<Graph::Node>& nodes = stream.graph->nodes;
  stream.tips = {&nodes.emplace_back(nodes.size(), std::move(work), stream.tips)};
}

Code StreamGetCaptureInfo(CaptureInfo* info, void* stream) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Stream> found;
  FAKE_GPU_TRY(FindCapturing(&found, stream));
  *info = {found->graph->id, found->graph.get(), found->tips.data(), found->tips.size()};
  return kOk;
}

Code StreamSetTips(void* stream, void* const* tips, size_t count) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Stream> found;
  FAKE_GPU_TRY(FindCapturing(&found, stream));
  found->tips.assign(tips, tips + count);
  return kOk;
}

Code GraphKeep(void* graph, void (*release)(void*), void* object) {
  FAKE_GPU_LOCK();
  if (!Gpu().graphs.contains(graph)) return kInvalidValue;
  Gpu().graphs[graph]->kept.emplace_back(object, release);
  return kOk;
}

Code GraphShare(void** copy, void* graph) {
  FAKE_GPU_LOCK();
  if (!Gpu().graphs.contains(graph)) return kInvalidValue;
  *copy = reinterpret_cast<void*>(++Gpu().last_id);
  Gpu().graphs[*copy] = Gpu().graphs[graph];
  return kOk;
}

Code GraphDestroy(void* graph) {
  FAKE_GPU_LOCK();
  return Gpu().graphs.erase(graph) != 0 ? kOk : kInvalidValue;
}

Code GraphLaunch(void* graph, void* stream) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Stream> on;
  FAKE_GPU_TRY(FindStream(&on, stream));
  if (!Gpu().graphs.contains(graph)) return kInvalidValue;
  return Enqueue(lock, on, [kept = Gpu().graphs[graph]](Lock& held) { RunGraph(held, *kept); });
}

}  // namespace peermap::fake_gpu
