// Explains the crash that follows a write to an attachment in host memory, or its use while it is
// unmapped.
#ifndef PEERMAP_PYTHON_NATIVE_TENSORS_WRITE_FAULTS_H_
#define PEERMAP_PYTHON_NATIVE_TENSORS_WRITE_FAULTS_H_

#include <cstddef>
#include <memory>
#include <string>

namespace peermap::python {

// While the result is kept, a segmentation fault in those bytes first prints a message that names
// the name. The process's own handler then gets the fault. The caller must hold the GIL.
std::shared_ptr<void> ExplainFaults(const void* data, size_t size, const std::string& name);

}  // namespace peermap::python

#endif  // PEERMAP_PYTHON_NATIVE_TENSORS_WRITE_FAULTS_H_
