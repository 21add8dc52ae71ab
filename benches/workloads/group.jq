# Builds, groups and sums 30,000 small objects.
[range(30000) | {id: ., group: (. * 7919 % 1000 | tostring), tags: ["a", "b\(.)"]}]
| group_by(.group)
| map({group: .[0].group, total: (map(.id) | add)})
| max_by(.total)
