# Functions that make images with umoci, in the layout `oci`.

# image TAG LAYER...
image() {
    local tag=$1
    shift
    [ -d oci ] || umoci init --layout oci
    umoci new --image "oci:$tag"
    for layer; do umoci raw add-layer --image "oci:$tag" "$layer"; done
}

# with_libraries FILE... lists the files, and the libraries that they need.
with_libraries() {
    printf '%s\n' "$@"
    ldd "$@" 2>/dev/null | grep -o '[[:space:]]/[^ ]*' | tr -d ' \t' | sort -u
}

copy() { skopeo --insecure-policy copy -q "$@"; }
