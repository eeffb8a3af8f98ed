// The whole daemon: its tenants, and its dealings with systemd, its predecessor and its successor.
#ifndef PEERMAP_DAEMON_DAEMON_H_
#define PEERMAP_DAEMON_DAEMON_H_

#include <functional>
#include <memory>
#include <vector>

#include "daemon/tenant.h"

namespace peermap::internal {

class Daemon {
 public:
  // `manager` may be null. `leave` ends the process without a destructor, once it has been taken
  // over.
  Daemon(Settings settings, EventLoop& loop, ServiceManager* manager, std::function<void()> leave)
      : settings_(std::move(settings)),
        loop_(loop),
        manager_(manager),
        leave_(std::move(leave)),
        store_(manager) {}
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  // The loop must have stopped.
  ~Daemon();

  // kUnavailable if another daemon runs. On success it serves once the loop runs.
  Status Start(std::vector<PassedDescriptor> passed, bool take_over);

 private:
  Status AcceptPassed(std::vector<PassedDescriptor> passed, Inheritance* inheritance);
  Status AddTenant(const TenantSettings& settings, Inheritance* inheritance);
  // Whether any of the inheritance would be lost.
  Status CheckLeftOver(const Inheritance& inheritance, bool taking_over) const;
  std::vector<MetricsSource> MetricsSources() const;
  Status ServeMetrics();
  Status ServeMetricsOnceFree();
  Status StartWatchdog(Deadline::Duration time);
  Status QuitWhenIdle(Deadline::Duration time);
  void AnswerTakeover(const Descriptor& socket, const Credentials& caller, const Frame& first);

  const Settings settings_;
  EventLoop& loop_;
  ServiceManager* const manager_;
  const std::function<void()> leave_;
  DescriptorStore store_;
  SharedDescriptor lock_;
  bool has_passed_sockets_ = false;
  // Readable when a tenant may have become idle.
  std::unique_ptr<EventLoop::Watch> idle_;
  // The main socket's first.
  std::vector<std::unique_ptr<Tenant>> tenants_;
  std::unique_ptr<MetricsServer> metrics_;
  std::unique_ptr<EventLoop::Watch> watchdog_;
  std::unique_ptr<EventLoop::Watch> metrics_retry_;
};

}  // namespace peermap::internal

#endif  // PEERMAP_DAEMON_DAEMON_H_
