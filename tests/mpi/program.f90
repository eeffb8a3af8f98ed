! A Fortran program whose buffers are on the fake GPU.
program fortran
  use, intrinsic :: iso_c_binding
#ifdef MODERN
#define REQUEST type(MPI_Request)
  use mpi_f08
  implicit none
#else
#define REQUEST integer
  implicit none
  include "mpif.h"
#endif
  interface
    integer function init(flags) bind(c, name="cuInit")
      integer, value :: flags
    end function
    integer function retain(context, device) bind(c, name="cuDevicePrimaryCtxRetain")
      import
      type(c_ptr) :: context
      integer, value :: device
    end function
    integer function make_current(context) bind(c, name="cuCtxSetCurrent")
      import
      type(c_ptr), value :: context
    end function
    integer function alloc(address, bytes) bind(c, name="cuMemAlloc_v2")
      import
      type(c_ptr) :: address
      integer(c_size_t), value :: bytes
    end function
    integer function copy(to, from, bytes) bind(c, name="cuMemcpy")
      import
      type(c_ptr), value :: to, from
      integer(c_size_t), value :: bytes
    end function
  end interface
  integer, pointer, contiguous :: gpu(:)
  integer, target :: host(6)
  integer :: rank, sender, error, counts(2) = [1, 1], places(2) = [0, 1]
  REQUEST :: request
  type(c_ptr) :: context, address

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  if (init(0) /= 0) error stop 1
  if (retain(context, 0) /= 0) error stop 2
  if (make_current(context) /= 0) error stop 3
  if (alloc(address, 24_c_size_t) /= 0) error stop 4
  call c_f_pointer(address, gpu, [6])
  host = [rank + 1, rank + 10, 0, 0, 0, 0]
  if (copy(address, c_loc(host), 24_c_size_t) /= 0) error stop 5

  ! The sender stays in the barrier until the message has arrived, so it cannot spill the message.
  do sender = 0, 1
    if (rank == sender) then
      call MPI_Isend(gpu(1:2), 2, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD, request, error)
    else
      call MPI_Recv(gpu(3:4), 2, MPI_INTEGER, sender, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
    end if
    call MPI_Barrier(MPI_COMM_WORLD, error)
    if (rank == sender) call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  end do
  call MPI_Ialltoallv(gpu(1:2), counts, places, MPI_INTEGER, gpu(5:6), counts, places, &
                      MPI_INTEGER, MPI_COMM_WORLD, request, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  call MPI_Allreduce(MPI_IN_PLACE, gpu(1:2), 2, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)

  if (copy(c_loc(host), address, 24_c_size_t) /= 0) error stop 6
  if (any(host /= [3, 21, 2 - rank, 11 - rank, 1 + 9 * rank, 2 + 9 * rank])) error stop 7
  call MPI_Finalize(error)
  print *, "PASSED"
end program
