//! The names of `fcntl` commands, `ioctl` requests and flags, for the warnings about those that we lack.

#[rustfmt::skip]
const FCNTL_COMMANDS: &[(u32, &str)] = &[
    (17, "F_GETOWNER_UIDS"), (1024, "F_SETLEASE"), (1026, "F_NOTIFY"), (1027, "F_DUPFD_QUERY"),
    (1028, "F_CREATED_QUERY"), (1035, "F_GET_RW_HINT"), (1036, "F_SET_RW_HINT"), (1037, "F_GET_FILE_RW_HINT"),
    (1038, "F_SET_FILE_RW_HINT"),
];

#[rustfmt::skip]
const IOCTL_REQUESTS: &[(u32, &str)] = &[
    (0x0001, "FIBMAP"), (0x0002, "FIGETBSZ"), (0x0301, "HDIO_GETGEO"), (0x125d, "BLKROSET"),
    (0x125e, "BLKROGET"), (0x125f, "BLKRRPART"), (0x1260, "BLKGETSIZE"), (0x1261, "BLKFLSBUF"),
    (0x1263, "BLKRAGET"), (0x1268, "BLKSSZGET"), (0x1277, "BLKDISCARD"), (0x1278, "BLKIOMIN"),
    (0x1279, "BLKIOOPT"), (0x127a, "BLKALIGNOFF"), (0x127b, "BLKPBSZGET"), (0x127f, "BLKZEROOUT"),
    (0x4b33, "KDGKBTYPE"), (0x4b3b, "KDGETMODE"), (0x4b44, "KDGKBMODE"), (0x4c00, "LOOP_SET_FD"),
    (0x4c01, "LOOP_CLR_FD"), (0x4c04, "LOOP_SET_STATUS64"), (0x4c05, "LOOP_GET_STATUS64"),
    (0x4c82, "LOOP_CTL_GET_FREE"), (0x5204, "RNDZAPENTCNT"), (0x5206, "RNDCLEARPOOL"),
    (0x5207, "RNDRESEEDCRNG"), (0x5331, "CDROM_GET_CAPABILITY"), (0x5401, "TCGETS"), (0x5402, "TCSETS"),
    (0x5403, "TCSETSW"), (0x5404, "TCSETSF"), (0x5405, "TCGETA"), (0x5406, "TCSETA"), (0x5407, "TCSETAW"),
    (0x5408, "TCSETAF"), (0x5409, "TCSBRK"), (0x540a, "TCXONC"), (0x540b, "TCFLSH"), (0x540c, "TIOCEXCL"),
    (0x540d, "TIOCNXCL"), (0x540e, "TIOCSCTTY"), (0x540f, "TIOCGPGRP"), (0x5410, "TIOCSPGRP"),
    (0x5411, "TIOCOUTQ"), (0x5412, "TIOCSTI"), (0x5413, "TIOCGWINSZ"), (0x5414, "TIOCSWINSZ"),
    (0x5415, "TIOCMGET"), (0x5416, "TIOCMBIS"), (0x5417, "TIOCMBIC"), (0x5418, "TIOCMSET"),
    (0x5419, "TIOCGSOFTCAR"), (0x541a, "TIOCSSOFTCAR"), (0x541b, "FIONREAD"), (0x541c, "TIOCLINUX"),
    (0x541d, "TIOCCONS"), (0x541e, "TIOCGSERIAL"), (0x541f, "TIOCSSERIAL"), (0x5420, "TIOCPKT"),
    (0x5421, "FIONBIO"), (0x5422, "TIOCNOTTY"), (0x5423, "TIOCSETD"), (0x5424, "TIOCGETD"),
    (0x5425, "TCSBRKP"), (0x5427, "TIOCSBRK"), (0x5428, "TIOCCBRK"), (0x5429, "TIOCGSID"), (0x5432, "TCGETX"),
    (0x5433, "TCSETX"), (0x5434, "TCSETXF"), (0x5435, "TCSETXW"), (0x5437, "TIOCVHANGUP"),
    (0x5441, "TIOCGPTPEER"), (0x5450, "FIONCLEX"), (0x5451, "FIOCLEX"), (0x5452, "FIOASYNC"),
    (0x5456, "TIOCGLCKTRMIOS"), (0x5457, "TIOCSLCKTRMIOS"), (0x545c, "TIOCMIWAIT"), (0x545d, "TIOCGICOUNT"),
    (0x5460, "FIOQSIZE"), (0x5601, "VT_GETMODE"), (0x5603, "VT_GETSTATE"), (0x8901, "FIOSETOWN"),
    (0x8902, "SIOCSPGRP"), (0x8903, "FIOGETOWN"), (0x8904, "SIOCGPGRP"), (0x8905, "SIOCATMARK"),
    (0x8906, "SIOCGSTAMP"), (0x8907, "SIOCGSTAMPNS"), (0x890b, "SIOCADDRT"), (0x890c, "SIOCDELRT"),
    (0x8910, "SIOCGIFNAME"), (0x8911, "SIOCSIFLINK"), (0x8912, "SIOCGIFCONF"), (0x8913, "SIOCGIFFLAGS"),
    (0x8914, "SIOCSIFFLAGS"), (0x8915, "SIOCGIFADDR"), (0x8916, "SIOCSIFADDR"), (0x8917, "SIOCGIFDSTADDR"),
    (0x8918, "SIOCSIFDSTADDR"), (0x8919, "SIOCGIFBRDADDR"), (0x891a, "SIOCSIFBRDADDR"),
    (0x891b, "SIOCGIFNETMASK"), (0x891c, "SIOCSIFNETMASK"), (0x891d, "SIOCGIFMETRIC"),
    (0x891e, "SIOCSIFMETRIC"), (0x891f, "SIOCGIFMEM"), (0x8920, "SIOCSIFMEM"), (0x8921, "SIOCGIFMTU"),
    (0x8922, "SIOCSIFMTU"), (0x8923, "SIOCSIFNAME"), (0x8924, "SIOCSIFHWADDR"), (0x8925, "SIOCGIFENCAP"),
    (0x8926, "SIOCSIFENCAP"), (0x8927, "SIOCGIFHWADDR"), (0x8929, "SIOCGIFSLAVE"), (0x8930, "SIOCSIFSLAVE"),
    (0x8933, "SIOCGIFINDEX"), (0x8934, "SIOCSIFPFLAGS"), (0x8935, "SIOCGIFPFLAGS"),
    (0x8937, "SIOCSIFHWBROADCAST"), (0x8938, "SIOCGIFCOUNT"), (0x8940, "SIOCGIFBR"), (0x8941, "SIOCSIFBR"),
    (0x8942, "SIOCGIFTXQLEN"), (0x8943, "SIOCSIFTXQLEN"), (0x8946, "SIOCETHTOOL"), (0x894b, "SIOCOUTQNSD"),
    (0x894c, "SIOCGSKNS"), (0x8953, "SIOCDARP"), (0x8954, "SIOCGARP"), (0x8955, "SIOCSARP"),
    (0x8970, "SIOCGIFMAP"), (0x8971, "SIOCSIFMAP"), (0x8982, "SIOCGIFVLAN"), (0x8983, "SIOCSIFVLAN"),
    (0xb701, "NS_GET_USERNS"), (0xb702, "NS_GET_PARENT"), (0xb703, "NS_GET_NSTYPE"),
    (0xb704, "NS_GET_OWNER_UID"), (0x4004_4900, "INOTIFY_IOC_SETNEXTWD"), (0x4004_5201, "RNDADDTOENTCNT"),
    (0x4004_5431, "TIOCSPTLCK"), (0x4004_5436, "TIOCSIG"), (0x4004_54ca, "TUNSETIFF"),
    (0x4004_9409, "FICLONE"), (0x4008_5203, "RNDADDENTROPY"), (0x4008_6602, "FS_IOC_SETFLAGS"),
    (0x4008_6d01, "MTIOCTOP"), (0x4008_7602, "FS_IOC_SETVERSION"), (0x401c_5820, "FS_IOC_FSSETXATTR"),
    (0x4020_940d, "FICLONERANGE"), (0x4024_700a, "RTC_SET_TIME"), (0x402c_542b, "TCSETS2"),
    (0x402c_542c, "TCSETSW2"), (0x402c_542d, "TCSETSF2"), (0x4100_9432, "FS_IOC_SETFSLABEL"),
    (0x8004_5200, "RNDGETENTCNT"), (0x8004_5430, "TIOCGPTN"), (0x8004_5432, "TIOCGDEV"),
    (0x8004_5438, "TIOCGPKT"), (0x8004_5439, "TIOCGPTLCK"), (0x8004_5440, "TIOCGEXCL"),
    (0x8008_1270, "BLKBSZGET"), (0x8008_1272, "BLKGETSIZE64"), (0x8008_5202, "RNDGETPOOL"),
    (0x8008_6601, "FS_IOC_GETFLAGS"), (0x8008_7601, "FS_IOC_GETVERSION"), (0x801c_581f, "FS_IOC_FSGETXATTR"),
    (0x8024_7009, "RTC_RD_TIME"), (0x802c_542a, "TCGETS2"), (0x8030_6d02, "MTIOCGET"),
    (0x8100_9431, "FS_IOC_GETFSLABEL"), (0xc004_5877, "FIFREEZE"), (0xc004_5878, "FITHAW"),
    (0xc018_5879, "FITRIM"), (0xc018_9436, "FIDEDUPERANGE"), (0xc020_660b, "FS_IOC_FIEMAP"),
    (0xc0c0_583b, "FS_IOC_GETFSMAP"),
];

fn find(names: &[(u32, &'static str)], wanted: u32) -> Option<&'static str> {
    names.iter().find(|(number, _)| *number == wanted).map(|(_, name)| *name)
}

pub(super) fn fcntl_command(command: u32) -> String {
    match find(FCNTL_COMMANDS, command) {
        Some(name) => format!("the fcntl command {name}"),
        None => format!("an unknown fcntl command ({command})"),
    }
}

/// A request that is not in the list is spelled as its driver's header would define it.
pub(super) fn ioctl_request(request: u32) -> String {
    if let Some(name) = find(IOCTL_REQUESTS, request) {
        return format!("the ioctl request {name}");
    }
    let [number, family, ..] = request.to_le_bytes();
    let family = if family.is_ascii_graphic() {
        format!("'{}'", family.escape_ascii())
    } else {
        format!("{family:#x}")
    };
    let size = request >> 16 & 0x3fff;
    let direction = ["_IO", "_IOW", "_IOR", "_IOWR"][request as usize >> 30];
    let size = if size == 0 { String::new() } else { format!(", {size} bytes") };
    format!("the ioctl request {direction}({family}, {number}{size})")
}

/// Spells flags as C would, as in `RWF_SYNC|RWF_APPEND`.
pub(super) fn flag_names(flags: impl bitflags::Flags) -> String {
    flags.iter_names().map(|(name, _)| name).collect::<Vec<_>>().join("|")
}
