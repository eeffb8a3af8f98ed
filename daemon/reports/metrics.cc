#include "daemon/reports/metrics.h"

#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/labels.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>

#include "common/base/version.h"
#include "daemon/reports/usage.h"

namespace peermap::internal {
namespace {

using prometheus::Labels;

// The most series of retained memory for each tenant. A limit is needed because users control how
// many processes they have, and their names.
constexpr size_t kMostPinners = 64;

struct Metric {
  const char* name;
  const char* help;
};
constexpr Metric kBuildInfo{"peermap_build_info", "The daemon's release."};
constexpr Metric kClients{"peermap_clients", "Processes that are connected."};
constexpr Metric kAllocations{"peermap_allocations", "Allocations that are exported or held."};
constexpr Metric kMemory{"peermap_memory_bytes", "Their memory, each counted once."};
constexpr Metric kPinned{"peermap_pinned_bytes",
                         "Memory that a process holds after its owner freed it or died."};
constexpr Metric kOpens{"peermap_opens_total", "Opens, by whether their mapping was cached."};
constexpr Metric kChanges{"peermap_changes_total", "What `peermap watch` would have shown."};
constexpr Metric kRefusals{"peermap_quota_refusals_total", "Requests that a quota has refused."};
constexpr Metric kQuotaUsage{"peermap_quota_usage_ratio",
                             "The share of its quota that the nearest user or tenant has."};
constexpr Metric kNames{"peermap_names", "Names."};
constexpr Metric kIdle{"peermap_longest_name_idle_seconds",
                       "How long the least recently used persistent name has been unused."};
constexpr Metric kUnstored{"peermap_unstored_descriptors",
                           "Persistent allocations that no process but the daemon holds."};

class Samples {
 public:
  // Sets the tenant label of the samples that are added afterwards.
  void SetTenant(const std::string& tenant) { common_ = {{"tenant", tenant}}; }

  template <typename Number>
  void Add(const Metric& metric, Labels labels, Number value) {
    const bool counts = std::string_view(metric.name).ends_with("_total");
    prometheus::MetricFamily& family = families_[metric.name];
    family.name = metric.name;
    family.help = metric.help;
    family.type = counts ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
    prometheus::ClientMetric& sample = family.metric.emplace_back();
    labels.insert(common_.begin(), common_.end());
    for (const auto& [name, text] : labels) sample.label.push_back({name, text});
    (counts ? sample.counter.value : sample.gauge.value) = static_cast<double>(value);
  }

  std::vector<prometheus::MetricFamily> Take() {
    std::vector<prometheus::MetricFamily> all;
    all.reserve(families_.size());
    for (auto& [name, family] : families_) all.push_back(std::move(family));
    return all;
  }

 private:
  Labels common_;
  std::map<std::string, prometheus::MetricFamily> families_;
};

Labels LabelsOf(const Usage::Device& device, Labels more) {
  more.insert({{"device", device.name}, {"device_uuid", device.uuid}});
  return more;
}

// Prometheus has labels of its own called job, pod, namespace and container.
Labels LabelsOf(const Process& process) {
  Labels labels{
      {"pid", Concat(process.pid)}, {"uid", Concat(process.uid)}, {"process", process.name}};
  // Processes in other PID namespaces may have all other labels in common.
  if (process.pid == 0)
    labels.insert({{"client", Concat(process.client)}, {"own_pid", Concat(process.own_pid)}});
  process.facts.ForEach([&](const char* word, const Facts::Fact& fact) {
    labels[Concat("holder_", word)] = fact.value;
    if (fact.claimed) labels["claimed"] += Concat(labels.contains("claimed") ? "," : "", word);
  });
  return labels;
}

void AddPinners(const Usage& usage, Samples* samples) {
  // Two copies of the library in one process have the same labels.
  std::map<Labels, uint64_t> sums;
  for (const auto& [id, client] : usage.clients) {
    for (const auto& [device, share] : client.shares) {
      if (share.pinned_bytes == 0) continue;
      sums[LabelsOf(usage.devices[device], LabelsOf(*client.process))] += share.pinned_bytes;
    }
  }
  std::vector<std::pair<Labels, uint64_t>> largest(sums.begin(), sums.end());
  std::ranges::stable_sort(largest, std::greater(), &std::pair<Labels, uint64_t>::second);
  largest.resize(std::min(largest.size(), kMostPinners));
  for (auto& [labels, bytes] : largest) samples->Add(kPinned, std::move(labels), bytes);
}

void AddUsage(const Usage& usage, Samples* samples) {
  const size_t disconnected = std::ranges::count_if(
      usage.clients, [](const auto& each) { return each.second.disconnected; });
  samples->Add(kClients, {{"state", "connected"}}, usage.clients.size() - disconnected);
  samples->Add(kClients, {{"state", "disconnected"}}, disconnected);
  for (const Usage::Device& device : usage.devices) {
    samples->Add(kAllocations, LabelsOf(device, {}), device.allocations);
    samples->Add(kMemory, LabelsOf(device, {{"state", "live"}}), device.live_bytes);
    samples->Add(kMemory, LabelsOf(device, {{"state", "pinned"}}), device.pinned_bytes);
    samples->Add(kMemory, LabelsOf(device, {{"state", "persistent"}}), device.persistent_bytes);
  }
  AddPinners(usage, samples);
}

void AddTenant(const MetricsSource& source, Samples* samples) {
  Broker& broker = *source.broker;
  samples->SetTenant(source.tenant);
  AddUsage(MeasureUsage({{&broker, {.is_node_admin = true}}}, {}), samples);
  const OpenCounts opens = broker.CountOpens();
  samples->Add(kOpens, {{"cache", "hit"}}, opens.hits);
  samples->Add(kOpens, {{"cache", "miss"}}, opens.misses);
  const auto [changes, names] = broker.Read([](const Registry& registry) {
    return std::pair(registry.changes().counts(), registry.names().size());
  });
  for (size_t type = 1; type < changes.size(); ++type) {
    samples->Add(kChanges, {{"type", Change::kTypeWords.at(type)}}, changes.at(type));
  }
  samples->Add(kNames, {}, names);
  const std::chrono::nanoseconds idle(broker.Read(
      [](const Registry& registry) { return registry.names().LongestIdleTime(MonotonicNow()); }));
  samples->Add(kIdle, {}, std::chrono::floor<std::chrono::seconds>(idle).count());
  for (const auto& [resource, use] : broker.quotas().Report()) {
    samples->Add(kRefusals, {{"resource", resource}}, use.refusals);
    samples->Add(kQuotaUsage, {{"resource", resource}}, use.share);
  }
  samples->Add(kUnstored, {}, source.unstored_descriptors());
}

class Collector final : public prometheus::Collectable {
 public:
  explicit Collector(std::vector<MetricsSource> sources) : sources_(std::move(sources)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    Samples samples;
    samples.Add(kBuildInfo, {{"version", kVersion}}, 1);
    for (const MetricsSource& source : sources_) AddTenant(source, &samples);
    return samples.Take();
  }

 private:
  std::vector<MetricsSource> sources_;
};

class HttpServer final : public MetricsServer {
 public:
  HttpServer(const std::string& address, std::vector<MetricsSource> sources)
      : collector_(std::make_shared<Collector>(std::move(sources))),
        // A caller that sends nothing occupies a thread until this timeout, and delays a stop.
        exposer_({"listening_ports", address, "num_threads", "2", "request_timeout_ms", "3000"}) {
    exposer_.RegisterCollectable(collector_);
  }

 private:
  std::shared_ptr<Collector> collector_;
  prometheus::Exposer exposer_;
};

}  // namespace

std::string MetricsText(const std::vector<MetricsSource>& sources) {
  return prometheus::TextSerializer().Serialize(Collector(sources).Collect());
}

Result<std::unique_ptr<MetricsServer>> MetricsServer::Start(const std::string& address,
                                                            std::vector<MetricsSource> sources) {
  try {
    return std::make_unique<HttpServer>(address, std::move(sources));
  } catch (const std::exception&) {
    // The exception's message does not give the cause.
    return Fail(Code::kInternal, "cannot serve metrics on ", address,
                ": the port is taken, the address is not this machine's, or a sandbox forbids it");
  }
}

}  // namespace peermap::internal
