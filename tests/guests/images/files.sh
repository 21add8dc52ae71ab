# Reads and changes the files of the small image, from its /app.
list() { find . -mindepth 1 | sort | while read -r name; do [ -d "$name" ] && echo "$name" || stat -c '%N %a %h %s' "$name"; done; }
cat first opaque/new kept/file was-directory
echo more >>first
cat deep/second
rmdir kept 2>&1
mkdir empty
mv -T empty opaque 2>&1
mv kept moved
(cd moved && mv ../moved ../deep/moved && cat ../second file)
rm opaque/new
cat opaque/new 2>&1
chmod 604 secret
mkdir shared
chmod 2775 shared
mkdir shared/inner
stat -c %a shared/inner
truncate -s 3 was-directory
cat was-directory
list
