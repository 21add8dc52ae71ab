program parallel_sum
  implicit none
  integer :: i
  integer(8) :: total
  integer, allocatable :: values(:)
  allocate(values(200000))
  total = 0
  !$omp parallel do reduction(+:total) num_threads(4)
  do i = 1, size(values)
    values(i) = mod(i * 7, 1000)
    total = total + values(i)
  end do
  print *, total
end program
