//! Parses the lines of /proc/PID/maps, which also head the entries of `smaps`. It builds for wasm.

/// A file's identity on this machine. All zero for memory that is no file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Inode {
    /// Of the device.
    pub major: u32,
    /// Of the device.
    pub minor: u32,
    /// The inode's number.
    pub number: u64,
}

/// A range of a process's memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "proc_pid_maps(5) names them")]
pub struct Area<Path> {
    pub start: u64,
    pub end: u64,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_code: bool,
    pub is_shared: bool,
    pub offset: u64,
    pub inode: Inode,
    /// Any bytes, or none. The kernel writes a newline as `\012`, and adds ` (deleted)`.
    pub path: Path,
}

/// Every line that can be parsed.
pub fn parse(maps: &[u8]) -> impl Iterator<Item = Area<&[u8]>> {
    maps.split(|&byte| byte == b'\n').filter_map(parse_line)
}

/// `START-END RIGHTS OFFSET MAJOR:MINOR INODE   PATH`, with or without its newline.
pub fn parse_line(line: &[u8]) -> Option<Area<&[u8]>> {
    let mut fields = line.strip_suffix(b"\n").unwrap_or(line).splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let (range, rights, offset, device, number) = (field()?, field()?, field()?, field()?, field()?);
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
    let [is_readable, is_writable, is_code, is_shared] = ['r', 'w', 'x', 's'].map(|right| rights.contains(right));
    let inode = Inode { major: hex(major)? as u32, minor: hex(minor)? as u32, number: number.parse().ok()? };
    let (start, end, offset) = (hex(start)?, hex(end)?, hex(offset)?);
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    Some(Area { start, end, is_readable, is_writable, is_code, is_shared, offset, inode, path })
}

impl Area<&[u8]> {
    /// With its path as text, in which bytes that are not UTF-8 have become U+FFFD.
    pub fn into_text(self) -> Area<String> {
        let Self { start, end, is_readable, is_writable, is_code, is_shared, offset, inode, path } = self;
        let path = String::from_utf8_lossy(path).into_owned();
        Area { start, end, is_readable, is_writable, is_code, is_shared, offset, inode, path }
    }
}

#[test]
fn a_path_is_any_bytes_or_none() {
    let maps =
        b"00400000-00401000 r-xs 0000a000 fe:1f 77        /a b\xff (deleted)\nRss: 4 kB\n10-20 rw-p 0 00:00 0 \n";
    let [file, anonymous] = parse(maps).collect::<Vec<_>>()[..] else { panic!("two lines are areas") };
    assert_eq!((file.start, file.end, file.offset), (0x400000, 0x401000, 0xa000));
    assert_eq!([file.is_readable, file.is_writable, file.is_code, file.is_shared], [true, false, true, true]);
    assert_eq!((file.inode, file.path), (Inode { major: 0xfe, minor: 0x1f, number: 77 }, &b"/a b\xff (deleted)"[..]));
    assert_eq!((anonymous.is_writable, anonymous.is_shared, anonymous.path), (true, false, &b""[..]));
}
