// Processes and objects, as every subcommand shows them. JSON fields may be added, but never
// changed or removed.
#ifndef PEERMAP_CLI_OUTPUT_ENTRY_FORMAT_H_
#define PEERMAP_CLI_OUTPUT_ENTRY_FORMAT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/rpc/dump.h"
#include "cli/rpc/name.h"
#include "console/output/json.h"
#include "console/output/palette.h"

namespace peermap::cli {

// Ids are text in JSON too, because many JSON parsers keep only 53 bits of a number.
std::string IdText(uint64_t id);
// Requires all 16 digits, so that an address, a PID or a truncated id cannot select another object.
std::optional<uint64_t> ParseId(const std::string& text);

// "?" for a process that the caller cannot see.
std::string PidText(const Process& process);
// The process's program and script, made printable and shortened.
std::string NameText(const Process& process);
// "4242 (train)"
std::string ProcessText(const Process& process);

// "tenant team-a, job 42, claims rank 3". It may be empty.
std::string WhereText(const Process& process);
// The same in brackets after a space, or nothing.
std::string WhereSuffix(const Process& process);
// "python3 train.py, job 42", for a table's last column.
std::string NameAndWhereText(const Process& process);
// "alice", or a number.
std::string UserText(const Process& process);
// "PID 4242 (python3 train.py) of user alice [tenant team-a, job 42, claims rank 3]"
std::string FullProcessText(const Process& process);

// A command to paste. `socket` is what --socket was given.
std::string RemovalCommand(const NameKey& name, const std::optional<std::string>& socket);

// "This view is partial. It lacks ...", or nothing if nothing is unseen.
std::string PartialText(const std::vector<std::string>& unseen);
// The same as a paragraph after an empty line.
std::string PartialParagraph(const std::vector<std::string>& unseen, const Palette& palette);
// Adds `partial` and `unseen` to a report.
void SetPartial(const std::vector<std::string>& unseen, Json* report);

Json ProcessJson(const Process& process);
Json LoanJson(const LoanEntry& loan);
Json ObjectJson(const Object& object);
Json ClientJson(const ClientEntry& client);

}  // namespace peermap::cli

#endif  // PEERMAP_CLI_OUTPUT_ENTRY_FORMAT_H_
