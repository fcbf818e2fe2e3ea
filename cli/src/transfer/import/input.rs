//! Opens an input file, decompresses it, detects its format, and passes it to the reader for that format.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Cursor, Read},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;
use roaring::RoaringBitmap;

use super::{
    jsonl,
    lines::Lines,
    list,
    loader::Loader,
    options::{Format, Options},
    table,
};
use crate::transfer::output::is_standard_stream;

/// The size limit for a Roaring file, which is read into memory whole. A fully dense one takes a little over 512 MiB.
const ROARING_BYTES: u64 = 520 << 20;
/// How many of a file's first bytes are used to detect its format.
const HEAD_BYTES: u64 = 4096;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// The portable format's two cookies: without run containers, and with.
const ROARING_MAGICS: [&[u8]; 2] = [b"\x3a\x30\0\0", b"\x3b\x30"];
const FOREIGN_MAGICS: [(&[u8], &str); 5] = [
    (b"PK\x03\x04", "a zip archive or an Excel workbook; unzip it, or save it as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save it as CSV"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; pipe it through `zstd -dc`"),
    (b"\xfd7zXZ\0", "compressed with xz; pipe it through `xz -dc`"),
    (b"PAR1\x15", "a Parquet file; convert it to CSV or JSON Lines"),
];

pub fn name(path: &Path) -> String {
    if is_standard_stream(path) { "standard input".to_owned() } else { path.display().to_string() }
}

/// Returns the total size of the input files, or `None` if one is a pipe. Also checks the paths, so that a wrong path
/// fails the import before anything is written.
pub fn total_bytes(options: &Options) -> Result<Option<u64>> {
    let rejects = options.rejects.as_ref().and_then(|path| fs::canonicalize(path).ok());
    let mut total = Some(0u64);
    for path in &options.files {
        if is_standard_stream(path) {
            total = None;
            continue;
        }
        let metadata = fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(!metadata.is_dir(), "{} is a folder; name the files in it", path.display());
        let overwritten = rejects.is_some() && fs::canonicalize(path).ok() == rejects;
        ensure!(!overwritten, "--rejects would overwrite {}, which is to be imported", path.display());
        total = total.filter(|_| metadata.is_file()).map(|total| total.saturating_add(metadata.len()));
    }
    Ok(total)
}

pub fn read(path: &Path, options: &Options, progress: &ProgressBar, loader: &mut Loader) -> Result<()> {
    let file: Box<dyn Read> =
        if is_standard_stream(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let (mut head, mut bytes) = peek(progress.wrap_read(file))?;
    if head.starts_with(GZIP_MAGIC) {
        (head, bytes) = peek(Gunzip(MultiGzDecoder::new(bytes)))?;
    }
    if let Some((_, what)) = FOREIGN_MAGICS.iter().find(|(magic, _)| head.starts_with(magic)) {
        bail!("this is {what}");
    }
    let looks_roaring = ROARING_MAGICS.iter().any(|magic| head.starts_with(magic));
    if options.format.map_or(looks_roaring, |format| format == Format::Roaring) {
        ensure!(options.id_column.is_none(), "a Roaring file has no columns; leave out --id-column");
        ensure!(options.dictionary.is_none(), "a Roaring file holds offsets, not names; leave out --dictionary");
        return read_roaring(bytes, loader);
    }

    let (head, text) = peek(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))?;
    let text = BufReader::with_capacity(1 << 18, text);
    let opening: Vec<u8> = head.into_iter().filter(|byte| !byte.is_ascii_whitespace()).take(2).collect();
    ensure!(opening != b"[{", "this is one JSON array, not JSON Lines; pipe it through `jq -c '.[]'`");
    let format = options.format.or((opening == b"{\"").then_some(Format::Jsonl));
    match (format, &options.id_column) {
        (Some(Format::Jsonl), Some(id)) => jsonl::read(Lines::new(text), id, options, loader),
        (Some(Format::Csv | Format::Tsv) | None, Some(id)) => table::read(Lines::new(text), id, options, loader),
        (Some(Format::Csv | Format::Tsv | Format::Jsonl), None) => bail!("say where the ids are with --id-column"),
        (_, Some(_)) => bail!("a list has no columns; leave out --id-column"),
        (Some(Format::Names), None) => {
            ensure!(options.dictionary.is_some(), "names need --dictionary");
            list::read_names(Lines::new(text), loader)
        }
        (_, None) => list::read(text, options, loader),
    }
}

/// Returns the first bytes of a stream, and a reader for the whole stream including those bytes.
fn peek(mut reader: impl Read + 'static) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut head = Vec::new();
    reader.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let ended = (head.len() as u64) < HEAD_BYTES;
    let again = Cursor::new(head.clone());
    // A terminal reports the end of input only once, so reading it again would block.
    Ok((head, if ended { Box::new(again) } else { Box::new(again.chain(reader)) }))
}

/// A gzip decoder whose error messages say that the gzip data is at fault.
struct Gunzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let explained =
            |error: io::Error| io::Error::new(error.kind(), format!("the gzip data is damaged or cut off: {error}"));
        self.0.read(buffer).map_err(explained)
    }
}

fn read_roaring(bytes: impl Read, loader: &mut Loader) -> Result<()> {
    let mut bytes = BufReader::new(bytes.take(ROARING_BYTES));
    let bitmap = RoaringBitmap::deserialize_from(&mut bytes).context("not a whole 32-bit portable Roaring bitmap")?;
    ensure!(bytes.fill_buf()?.is_empty(), "there are more bytes after the Roaring bitmap");
    bitmap.into_iter().try_for_each(|offset| loader.add_offset(offset))
}
