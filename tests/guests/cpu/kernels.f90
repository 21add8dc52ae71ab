program kernels
  real(8), allocatable :: a(:, :), b(:, :)
  integer :: i, j
  allocate(a(120, 120))
  forall (i = 1:120, j = 1:120) a(i, j) = real(mod(i * j, 17), 8) / 7
  b = a
  do i = 1, 10
    b(2:119, :) = 0.3d0 * (b(1:118, :) + b(3:120, :)) + sqrt(a(2:119, :))
  end do
  print *, sum(b), maxval(b), count(b > 4)
  deallocate(a, b)
end program
