#ifndef PEERMAP_TESTS_CONFORMANCE_OPEN_MPI_H_
#define PEERMAP_TESTS_CONFORMANCE_OPEN_MPI_H_

#include "peermap.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `send` returns when the receiver is done. */
int SendAsOpenMpi(peermap_backend backend, void (*send)(const void* handles, size_t size));
int ReceiveAsOpenMpi(peermap_backend backend, const unsigned char* handles);

#ifdef __cplusplus
}
#endif

#endif /* PEERMAP_TESTS_CONFORMANCE_OPEN_MPI_H_ */
