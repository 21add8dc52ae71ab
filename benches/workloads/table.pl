# Builds, sorts and matches a hash of 150,000 small arrays.
my %table = map { sprintf('%08x', $_ * 2654435761 % 2**32) => [$_, "value $_"] } 1 .. 150_000;
print scalar(grep { $table{$_}[1] =~ /(\d)\1/ } sort keys %table), "\n";
