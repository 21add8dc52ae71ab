//! Encodes the protocol buffer of pprof's profile.proto, for `export`.

use std::io::{self, Write};
use std::rc::Rc;

use flate2::Compression;
use flate2::write::GzEncoder;
use rustc_hash::FxHashMap;

use crate::naming::frame::{ByLine, FramePlace, ReportFrame};

/// The numbers of profile.proto's fields, each named after its message and itself.
mod field {
    pub const PROFILE_SAMPLE_TYPE: u64 = 1;
    pub const PROFILE_SAMPLE: u64 = 2;
    pub const PROFILE_LOCATION: u64 = 4;
    pub const PROFILE_FUNCTION: u64 = 5;
    pub const PROFILE_STRING_TABLE: u64 = 6;
    pub const VALUE_TYPE_TYPE: u64 = 1;
    pub const VALUE_TYPE_UNIT: u64 = 2;
    pub const SAMPLE_LOCATION_ID: u64 = 1;
    pub const SAMPLE_VALUE: u64 = 2;
    pub const LOCATION_ID: u64 = 1;
    pub const LOCATION_LINE: u64 = 4;
    pub const LINE_FUNCTION_ID: u64 = 1;
    pub const LINE_LINE: u64 = 2;
    pub const FUNCTION_ID: u64 = 1;
    pub const FUNCTION_NAME: u64 = 2;
    pub const FUNCTION_FILENAME: u64 = 4;
}

/// A protocol buffer message, with the only two wire types that profile.proto needs.
#[derive(Default)]
struct ProtoMessage(Vec<u8>);

impl ProtoMessage {
    const WIRE_TYPE_VARINT: u64 = 0;
    const WIRE_TYPE_LEN: u64 = 2;

    fn number(&mut self, field: u64, value: u64) {
        self.varint(field << 3 | Self::WIRE_TYPE_VARINT);
        self.varint(value);
    }

    fn bytes(&mut self, field: u64, bytes: &[u8]) {
        self.varint(field << 3 | Self::WIRE_TYPE_LEN);
        self.varint(bytes.len() as u64);
        self.0.extend(bytes);
    }

    /// Writes seven bits to a byte, the lowest first. The top bit says that more follow.
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}

pub struct PprofWriter<'a> {
    name_of: &'a dyn Fn(&ReportFrame) -> Rc<str>,
    profile: ProtoMessage,
    string_count: u64,
    location_ids: FxHashMap<ByLine, u64>,
}

impl<'a> PprofWriter<'a> {
    pub fn new(name_of: &'a dyn Fn(&ReportFrame) -> Rc<str>) -> Self {
        let mut writer = Self {
            name_of,
            profile: ProtoMessage::default(),
            string_count: 0,
            location_ids: FxHashMap::default(),
        };
        // The format requires the first string to be empty.
        writer.string("");
        writer
    }

    /// Declares the next of the values that each sample has.
    pub fn sample_type(&mut self, kind: &str, unit: &str) {
        let mut value_type = ProtoMessage::default();
        value_type.number(field::VALUE_TYPE_TYPE, self.string(kind));
        value_type.number(field::VALUE_TYPE_UNIT, self.string(unit));
        self.profile.bytes(field::PROFILE_SAMPLE_TYPE, &value_type.0);
    }

    /// `stack` starts with the innermost frame.
    pub fn sample(&mut self, stack: &[Rc<ReportFrame>], values: &[u64]) {
        let mut sample = ProtoMessage::default();
        for frame in stack {
            sample.number(field::SAMPLE_LOCATION_ID, self.location(frame));
        }
        for &value in values {
            sample.number(field::SAMPLE_VALUE, value);
        }
        self.profile.bytes(field::PROFILE_SAMPLE, &sample.0);
    }

    /// Writes the profile, compressed as the format requires.
    pub fn write_packed(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut packed = GzEncoder::new(out, Compression::default());
        packed.write_all(&self.profile.0)?;
        packed.try_finish()
    }

    /// Adds a string to the table, and returns its index.
    fn string(&mut self, text: &str) -> u64 {
        self.profile.bytes(field::PROFILE_STRING_TABLE, text.as_bytes());
        self.string_count += 1;
        self.string_count - 1
    }

    /// The id of a frame's location. Each location gets a function of its own, with the same id.
    fn location(&mut self, frame: &Rc<ReportFrame>) -> u64 {
        let key = ByLine(frame.clone());
        if let Some(&id) = self.location_ids.get(&key) {
            return id;
        }
        let id = self.location_ids.len() as u64 + 1;
        self.location_ids.insert(key, id);
        let (file, line_number) = match frame.place() {
            FramePlace::Line(file, line) => (frame.source_path().unwrap_or(file), line),
            FramePlace::Object(_) | FramePlace::Unknown => ("", 0),
        };

        let mut function = ProtoMessage::default();
        function.number(field::FUNCTION_ID, id);
        function.number(field::FUNCTION_NAME, self.string(&(self.name_of)(frame)));
        function.number(field::FUNCTION_FILENAME, self.string(file));
        self.profile.bytes(field::PROFILE_FUNCTION, &function.0);

        let mut line = ProtoMessage::default();
        line.number(field::LINE_FUNCTION_ID, id);
        line.number(field::LINE_LINE, line_number);
        let mut location = ProtoMessage::default();
        location.number(field::LOCATION_ID, id);
        location.bytes(field::LOCATION_LINE, &line.0);
        self.profile.bytes(field::PROFILE_LOCATION, &location.0);
        id
    }
}
