//! The guest's error numbers, and their translation from the host's.

/// An error's number for the guest and for the host, and its name.
struct KnownError {
    guest: Errno,
    host: i32,
    name: &'static str,
}

/// An error number as the guest knows it.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Errno(pub u16);

macro_rules! errnos {
    ($($name:ident = $number:literal,)*) => {
        impl Errno {
            $(pub const $name: Self = Self($number);)*

            const KNOWN: &[KnownError] =
                &[$(KnownError { guest: Self::$name, host: libc::$name, name: stringify!($name) }),*];
        }
    };
}

errnos! {
    EPERM = 1, ENOENT = 2, ESRCH = 3, EINTR = 4, EIO = 5, ENXIO = 6, E2BIG = 7, ENOEXEC = 8, EBADF = 9,
    ECHILD = 10, EAGAIN = 11, ENOMEM = 12, EACCES = 13, EFAULT = 14, ENOTBLK = 15, EBUSY = 16, EEXIST = 17,
    EXDEV = 18, ENODEV = 19, ENOTDIR = 20, EISDIR = 21, EINVAL = 22, ENFILE = 23, EMFILE = 24, ENOTTY = 25,
    ETXTBSY = 26, EFBIG = 27, ENOSPC = 28, ESPIPE = 29, EROFS = 30, EMLINK = 31, EPIPE = 32, EDOM = 33,
    ERANGE = 34, EDEADLK = 35, ENAMETOOLONG = 36, ENOLCK = 37, ENOSYS = 38, ENOTEMPTY = 39, ELOOP = 40,
    ENOMSG = 42, EIDRM = 43, ENODATA = 61, EPROTO = 71, EOVERFLOW = 75, EILSEQ = 84, ENOTSOCK = 88,
    EDESTADDRREQ = 89, EMSGSIZE = 90, EPROTOTYPE = 91, ENOPROTOOPT = 92, EPROTONOSUPPORT = 93,
    ESOCKTNOSUPPORT = 94, EOPNOTSUPP = 95, EAFNOSUPPORT = 97, EADDRINUSE = 98, EADDRNOTAVAIL = 99,
    ENETDOWN = 100, ENETUNREACH = 101, ENETRESET = 102, ECONNABORTED = 103, ECONNRESET = 104, ENOBUFS = 105,
    EISCONN = 106, ENOTCONN = 107, ETIMEDOUT = 110, ECONNREFUSED = 111, EHOSTDOWN = 112, EHOSTUNREACH = 113,
    EALREADY = 114, EINPROGRESS = 115, ESTALE = 116, EDQUOT = 122, ECANCELED = 125,
}

impl Errno {
    pub(crate) fn from_host(number: i32) -> Self {
        Self::KNOWN.iter().find(|known| known.host == number).map_or(Self::EIO, |known| known.guest)
    }

    /// What a syscall that fails with this error leaves in RAX.
    pub(crate) fn as_result(self) -> u64 {
        -i64::from(self.0) as u64
    }

    fn known(self) -> Option<&'static KnownError> {
        Self::KNOWN.iter().find(|known| known.guest == self)
    }
}

impl std::fmt::Debug for Errno {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(self.known().map_or("E?", |known| known.name))
    }
}

impl std::fmt::Display for Errno {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let on_host = self.known().map_or(libc::EIO, |known| known.host);
        std::io::Error::from_raw_os_error(on_host).fmt(out)
    }
}
