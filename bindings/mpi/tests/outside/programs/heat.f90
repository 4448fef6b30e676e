! Heat spreads through a plate whose rows are dealt to the ranks. It also uses what Fortran has its own ways for:
! operators, attributes, logicals, names and requests.
program heat
    use mpi
    implicit none
    integer, parameter :: n = 24
    double precision :: plate(0:n + 1, 0:n + 1), total, peak(2), spread
    integer :: ring, rank, up, down, row, op, key, twin, step, length, ierror, requests(4), statuses(MPI_STATUS_SIZE, 4)
    integer(kind=MPI_ADDRESS_KIND) :: value, largest_tag
    logical :: is_warm, is_there
    character(len=MPI_MAX_OBJECT_NAME) :: name
    external add_squares, double_it

    call MPI_Init(ierror)
    call MPI_Comm_size(MPI_COMM_WORLD, length, ierror)
    call MPI_Cart_create(MPI_COMM_WORLD, 1, [length], [.false.], .false., ring, ierror)
    call MPI_Comm_rank(ring, rank, ierror)
    call MPI_Cart_shift(ring, 0, 1, up, down, ierror)
    call MPI_Type_vector(n, 1, n + 2, MPI_DOUBLE_PRECISION, row, ierror)
    call MPI_Type_commit(row, ierror)

    plate = 0
    plate(n - rank, 5 + rank) = 100 * (rank + 1)
    do step = 1, 60
        call MPI_Irecv(plate(0, 1), 1, row, up, 0, ring, requests(1), ierror)
        call MPI_Irecv(plate(n + 1, 1), 1, row, down, 1, ring, requests(2), ierror)
        call MPI_Isend(plate(n, 1), 1, row, down, 0, ring, requests(3), ierror)
        call MPI_Isend(plate(1, 1), 1, row, up, 1, ring, requests(4), ierror)
        call MPI_Waitall(4, requests, statuses, ierror)
        plate(1:n, 1:n) = (plate(0:n - 1, 1:n) + plate(2:n + 1, 1:n) + plate(1:n, 0:n - 1) + plate(1:n, 2:n + 1)) / 4
    end do

    total = sum(plate(1:n, 1:n))
    call MPI_Op_create(add_squares, .true., op, ierror)
    call MPI_Allreduce(total, spread, 1, MPI_DOUBLE_PRECISION, op, ring, ierror)
    call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, ring, ierror)
    peak = [maxval(plate), dble(rank)]
    call MPI_Allreduce(MPI_IN_PLACE, peak, 1, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, ring, ierror)
    call MPI_Allreduce(rank == 2, is_warm, 1, MPI_LOGICAL, MPI_LOR, ring, ierror)

    call MPI_Comm_create_keyval(double_it, MPI_COMM_NULL_DELETE_FN, key, 5_MPI_ADDRESS_KIND, ierror)
    call MPI_Comm_set_attr(ring, key, 21_MPI_ADDRESS_KIND, ierror)
    call MPI_Comm_dup(ring, twin, ierror)
    call MPI_Comm_get_attr(twin, key, value, is_there, ierror)
    call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, largest_tag, is_there, ierror)
    call MPI_Comm_set_name(twin, 'the twin', ierror)
    call MPI_Comm_get_name(twin, name, length, ierror)
    call MPI_Comm_free(twin, ierror)
    if (rank == 0) then
        print *, total, spread, peak, is_warm
        print *, value, is_there, largest_tag >= 32767 .and. largest_tag < 2_8**31, name(1:length), statuses(MPI_SOURCE, 2)
    end if
    call MPI_Finalize(ierror)
end program

subroutine add_squares(left, right, count, datatype)
    integer :: count, datatype
    double precision :: left(count), right(count)
    right = hypot(left, right)
end subroutine

subroutine double_it(comm, key, state, value, copy, is_copied, ierror)
    use mpi
    integer :: comm, key, ierror
    integer(kind=MPI_ADDRESS_KIND) :: state, value, copy
    logical :: is_copied
    copy = 2 * value + state
    is_copied = .true.
    ierror = MPI_SUCCESS
end subroutine
