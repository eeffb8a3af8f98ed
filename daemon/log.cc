#include "daemon/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <array>

namespace peermap::internal {

void StartLog(const std::string& level) {
  spdlog::set_default_logger(spdlog::stderr_color_mt("peermapd"));
  spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e peermapd %^%l%$: %v");
  spdlog::set_level(spdlog::level::from_str(level));
}

void LogLine(Level level, const std::string& line) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                               spdlog::level::err};
  spdlog::default_logger_raw()->log(kLevels.at(static_cast<size_t>(level)),
                                    spdlog::string_view_t(Printable(line)));
}

}  // namespace peermap::internal
