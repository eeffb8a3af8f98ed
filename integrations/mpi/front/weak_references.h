#ifndef PEERMAP_INTEGRATIONS_MPI_FRONT_WEAK_REFERENCES_H_
#define PEERMAP_INTEGRATIONS_MPI_FRONT_WEAK_REFERENCES_H_

namespace peermap::mpi {

// A program that runs on several MPIs, as mpi4py's wheel does, refers weakly to the newer calls and
// uses those that it finds. It must not find one only because libpeermap_mpi.so defines it. So this
// sets the loaded libraries' weak references to each `absent` function back to null.
void ClearWeakReferences(bool (*absent)(const char* symbol));

}  // namespace peermap::mpi

#endif  // PEERMAP_INTEGRATIONS_MPI_FRONT_WEAK_REFERENCES_H_
