#include "integrations/mpi/buffers/datatype.h"

#include "integrations/mpi/base/failure.h"
#include "integrations/mpi/base/handle_table.h"
#include "integrations/mpi/buffers/flatten.h"

namespace peermap::mpi {

using Datatypes = HandleTable<MPI_Datatype, const Datatype>;

std::shared_ptr<const Datatype> Datatype::Of(MPI_Datatype type) {
  // A predefined datatype is never forgotten, so it needs neither a lock nor a count of its users.
  thread_local const Datatype* latest = nullptr;
  if (latest != nullptr && latest->handle == type) return {std::shared_ptr<void>(), latest};
  auto known = PerProcess<Datatypes>().Find(type);
  if (!known) known = PerProcess<Datatypes>().FindOrAdd(type, std::make_shared<Datatype>(type));
  if (known->predefined) latest = known.get();
  return known;
}

int Datatype::Free(const HostCall& call, MPI_Datatype* type) {
  const auto known = type != nullptr ? PerProcess<Datatypes>().Find(*type) : nullptr;
  if (!known || known->predefined) return call();
  PerProcess<Datatypes>().Take(*type);
  if (known.use_count() == 1) return call();
  known->freed_ = true;
  *type = MPI_DATATYPE_NULL;
  return MPI_SUCCESS;
}

Datatype::~Datatype() {
  MPI_Datatype type = handle;
  if (freed_) HOST(Type_free)(&type);
}

Datatype::Datatype(MPI_Datatype type) : handle(type), predefined(IsPredefined(type)) {
  Check(HOST(Type_size_x)(type, &size));
  Check(HOST(Type_get_extent_x)(type, &lowest, &extent));
  Check(HOST(Type_get_true_extent_x)(type, &lowest, &span));
}

const Blocks& Datatype::blocks() const {
  std::call_once(flattened_, [this] { blocks_ = Flatten(handle); });
  return blocks_;
}

}  // namespace peermap::mpi
