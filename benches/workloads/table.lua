-- Builds, sorts and matches a table of 100,000 small records.
local records = {}
for number = 1, 100000 do
  records[number] = { key = string.format("%08x", number * 2654435761 % 4294967296), value = number }
end
table.sort(records, function(left, right) return left.key < right.key end)
local doubled = 0
for _, record in ipairs(records) do
  if record.key:find("(%d)%1") then doubled = doubled + 1 end
end
print(doubled)
