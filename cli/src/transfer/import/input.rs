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

use super::{
    array, json,
    lines::Lines,
    list, list_header,
    loader::Loader,
    options::{Format, Options},
    parquet_file, roaring_file, table,
};
use crate::transfer::output::is_standard_stream;

/// How many of a file's first bytes are used to detect its format.
const HEAD_BYTES: u64 = 64 << 10;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const FOREIGN_MAGICS: [(&[u8], &str); 4] = [
    (b"PK\x03\x04", "a zip archive or an Excel workbook; unzip it, or save it as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save it as CSV"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; pipe it through `zstd -dc`"),
    (b"\xfd7zXZ\0", "compressed with xz; pipe it through `xz -dc`"),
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
    let is_gzipped = head.starts_with(GZIP_MAGIC);
    if is_gzipped {
        (head, bytes) = peek(Gunzip(MultiGzDecoder::new(bytes)))?;
    }
    if head.starts_with(parquet_file::MAGIC) || options.format == Some(Format::Parquet) {
        // A Parquet file's index is at its end, so a stream must be kept until that has come.
        let (file, unread_bytes) = if is_gzipped || is_standard_stream(path) || !path.is_file() {
            let mut copy = tempfile::tempfile().context("cannot make a temporary file")?;
            io::copy(&mut bytes, &mut copy).map(|_| (copy, 0))?
        } else {
            (File::open(path)?, fs::metadata(path)?.len().saturating_sub(head.len() as u64))
        };
        loader.row_noun = "row";
        return parquet_file::read(file, options, loader, |share| progress.inc((unread_bytes as f64 * share) as u64));
    }
    if let Some((_, what)) = FOREIGN_MAGICS.iter().find(|(magic, _)| head.starts_with(magic)) {
        bail!("this is {what}");
    }
    if matches!(options.format, None | Some(Format::Roaring)) && roaring_file::is_binary(&head) {
        return roaring_file::read_binary(bytes, options, loader);
    }

    let (head, text) = peek(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))?;
    let text = BufReader::with_capacity(1 << 18, text);
    let json = json::Layout::of(&head, options.id_column.is_some());
    match (options.format.or(json.map(|_| Format::Jsonl)), &options.id_column) {
        (Some(Format::Jsonl), Some(id)) => json::read(text, json.unwrap_or(json::Layout::Lines), id, options, loader),
        (Some(Format::Csv | Format::Tsv) | None, Some(id)) => table::read(Lines::new(text), id, options, loader),
        (Some(Format::Parquet), _) => unreachable!("it was read above"),
        (Some(Format::Csv | Format::Tsv | Format::Jsonl), None) => bail!("say where the ids are with --id-column"),
        (Some(Format::Roaring), Some(_)) => bail!(roaring_file::NO_COLUMNS),
        (Some(Format::Ids | Format::Names), Some(_)) => bail!("a list has no columns; leave out --id-column"),
        (Some(Format::Names), None) => {
            ensure!(options.dictionary.is_some(), "names need --dictionary");
            list::read_names(Lines::new(text), loader)
        }
        (Some(Format::Ids | Format::Roaring) | None, None) => read_column(&head, text, options, loader),
    }
}

/// Reads a text that has one column at most: a list, an array or an encoded Roaring bitmap, perhaps below a header.
fn read_column(head: &[u8], mut text: impl BufRead, options: &Options, loader: &mut Loader) -> Result<()> {
    let declared = options.format.is_some();
    let start = list_header::pass(head, declared, loader)?;
    io::copy(&mut text.by_ref().take((head.len() - start.head.len()) as u64), &mut io::sink())?;
    if options.format.map_or_else(|| roaring_file::is_encoded(start.head), |format| format == Format::Roaring) {
        roaring_file::read_encoded(text, options, loader)
    } else if array::begins(start.head, loader.takes_names()) {
        array::read(text, start, declared, loader)
    } else {
        list::read(text, start, declared, loader)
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
