//! `bitshard export`: writes a key or a query's result in a format that other tools read. All of the output comes from
//! a single evaluation.

use std::{
    io::{self, IsTerminal, Read, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bitshard_analytics::{Mistakes, question::explain};
use bitshard_client::{
    Client,
    v1::{Kind, QueryListRequest, QueryListResponse, name::Form},
};
use clap::{ArgGroup, ValueEnum};
use roaring::RoaringBitmap;
use serde_json::json;

use super::{
    counted, export_numbers,
    output::{Output, SHARED, Summary, is_standard_stream},
    quoted,
};
use crate::{
    analytics::warn,
    client::{ClientArgs, progress_bar},
};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("source").required(true).args(["key", "query"]))]
pub struct Args {
    /// The key to export; it must exist
    #[arg(long)]
    key: Option<String>,
    /// The query to export, such as 'a & ~b'
    #[arg(long, value_name = "EXPRESSION")]
    query: Option<String>,
    /// What to write [default: csv for numbers; for others, names with --dictionary, or else ids]
    #[arg(long)]
    format: Option<Format>,
    /// The dictionary that has the members' names
    #[arg(long, value_name = "KEY")]
    dictionary: Option<String>,
    /// The file to write; `-` is standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// One offset a line, ascending
    Ids,
    /// One name a line; needs --dictionary
    Names,
    /// One JSON object a line, with the offset, a number's value and, given --dictionary, the name
    Jsonl,
    /// The same as a table; only for a key of numbers
    Csv,
    /// A 32-bit Roaring bitmap in the portable format
    Roaring,
    /// The bytes of a Redis string, for `redis-cli -x SET`
    Redis,
}

#[derive(Default)]
struct Exported {
    members: u64,
    /// How many members were left out of a list of names because they have no name.
    unnamed: u64,
    missing_keys: Vec<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let format = args.format.unwrap_or(if args.dictionary.is_some() { Format::Names } else { Format::Ids });
    match (format, &args.dictionary) {
        (Format::Names, None) => bail!("names need --dictionary"),
        (Format::Ids | Format::Roaring | Format::Redis, Some(_)) => bail!("--dictionary needs --format names or jsonl"),
        _ => {}
    }
    let to_terminal = is_standard_stream(&args.output) && io::stdout().is_terminal();
    ensure!(
        !to_terminal || !matches!(format, Format::Roaring | Format::Redis),
        "this format is binary; use --output, or a pipe"
    );

    let client = args.client.connect().await?;
    let mut has_numbers = false;
    for (key, kind, noun) in [(&args.key, Kind::Bitmap, "bitmap"), (&args.dictionary, Kind::Dictionary, "dictionary")] {
        let Some(key) = key else { continue };
        let found = client.kind(key).await?;
        ensure!(found != Kind::Unspecified, "there is no key {}", quoted(key));
        let is_numbers = (found, kind) == (Kind::Numbers, Kind::Bitmap);
        ensure!(found == kind || is_numbers, "the key {} is not a {noun}", quoted(key));
        has_numbers |= is_numbers;
    }
    match (has_numbers, args.format) {
        (true, None | Some(Format::Csv | Format::Jsonl)) => {}
        (true, _) => bail!("the key holds numbers, which need --format csv or jsonl"),
        (false, format) => ensure!(format != Some(Format::Csv), "--format csv is for a key of numbers"),
    }

    let write = async |output: &mut Output| match (&args.key, format) {
        (Some(key), _) if has_numbers => {
            let is_json = format == Format::Jsonl;
            let members = export_numbers::write(&client, key, args.dictionary.as_deref(), is_json, output).await?;
            Ok(Exported { members, ..Exported::default() })
        }
        (Some(key), Format::Redis) => write_value(&client, key, output).await,
        _ => write_members(&client, &args, format, to_terminal, output).await,
    };
    match Output::create(&args.output, SHARED)?.fill(write).await {
        // A broken pipe is not an error: a reader such as `head` has read all that it wanted.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) => {}
        exported => summary(&exported.context("the export failed")?).print_beside(&args.output, args.client.json),
    }
    Ok(())
}

/// Writes a key's exact bytes, including trailing zeros.
async fn write_value(client: &Client, key: &str, output: &mut Output) -> Result<Exported> {
    let value = client.get_stream(key).await?;
    let (length, mut blocks) = value.with_context(|| format!("there is no key {}", quoted(key)))?;
    let progress = progress_bar("exporting", Some(length), "bytes");
    let mut members = 0;
    while let Some(block) = blocks.message().await? {
        output.write_all(&block)?;
        members += block.iter().map(|byte| u64::from(byte.count_ones())).sum::<u64>();
        progress.inc(block.len() as u64);
    }
    Ok(Exported { members, ..Exported::default() })
}

async fn write_members(
    client: &Client,
    args: &Args,
    format: Format,
    to_terminal: bool,
    output: &mut Output,
) -> Result<Exported> {
    let key_alone = args.key.as_ref().map(|key| format!("\"{}\"", key.replace('\\', "\\\\").replace('"', "\\\"")));
    let expression = key_alone.or_else(|| args.query.clone()).unwrap_or_default();
    let count = explain(client, &expression, None).await?;
    let missing_keys = count.explanation.unwrap_or_default().missing_keys;
    warn(Mistakes::find(client, &expression, args.dictionary.as_deref()).await?.dictionary_warnings());
    let progress = (!to_terminal).then(|| progress_bar("exporting", Some(count.count), "members"));

    let list = QueryListRequest { expression, dictionary: args.dictionary.clone(), ..Default::default() };
    let mut pages = client.query_list(list).await?;
    let mut encoder = Encoder::new(format, output);
    while let Some(page) = pages.message().await? {
        encoder.add(&page)?;
        progress.iter().for_each(|progress| progress.inc(page.offsets.len() as u64));
    }
    Ok(Exported { missing_keys, ..encoder.finish()? })
}

/// Writes members, which must come in ascending order.
struct Encoder<W> {
    format: Format,
    output: W,
    exported: Exported,
    /// Collects the members for the Roaring format, whose header describes the whole bitmap and so cannot be streamed.
    roaring: RoaringBitmap,
    /// For the Redis format: the index and value of the last byte, not yet written because later members may fall in
    /// it.
    open_byte: Option<(u64, u8)>,
}

impl<W: Write> Encoder<W> {
    fn new(format: Format, output: W) -> Self {
        Self { format, output, exported: Exported::default(), roaring: RoaringBitmap::new(), open_byte: None }
    }

    fn add(&mut self, page: &QueryListResponse) -> Result<()> {
        for (index, &offset) in page.offsets.iter().enumerate() {
            let offset = u32::try_from(offset).context("the router sent an offset that is out of range")?;
            let name = page.names.get(index).map(|name| name.form.as_ref());
            match (self.format, name) {
                (Format::Ids | Format::Csv, _) => writeln!(self.output, "{offset}")?,
                (Format::Names, Some(Some(Form::Text(name))))
                    if !name.is_empty() && !name.contains(char::is_control) =>
                {
                    writeln!(self.output, "{name}")?;
                }
                (Format::Names, Some(Some(_))) => {
                    bail!("the name of offset {offset} is not one line of text; use --format jsonl")
                }
                (Format::Names, _) => {
                    self.exported.unnamed += 1;
                    continue;
                }
                (Format::Jsonl, _) => {
                    let member = match name {
                        None => json!({ "id": offset }),
                        Some(None) => json!({ "id": offset, "name": null }),
                        Some(Some(Form::Text(name))) => json!({ "id": offset, "name": name }),
                        Some(Some(Form::Binary(name))) => {
                            json!({ "id": offset, "name_base64": BASE64_STANDARD.encode(name) })
                        }
                    };
                    writeln!(self.output, "{member}")?;
                }
                (Format::Roaring, _) => self.roaring.try_push(offset).ok().context(OUT_OF_ORDER)?,
                (Format::Redis, _) => self.set_redis_bit(offset)?,
            }
            self.exported.members += 1;
        }
        Ok(())
    }

    fn set_redis_bit(&mut self, offset: u32) -> Result<()> {
        let (index, bit) = (u64::from(offset / 8), 0x80 >> (offset % 8));
        let written = match &mut self.open_byte {
            Some((open, byte)) if *open == index => {
                *byte |= bit;
                return Ok(());
            }
            Some((open, byte)) => {
                self.output.write_all(&[*byte])?;
                *open + 1
            }
            None => 0,
        };
        let zeros = index.checked_sub(written).context(OUT_OF_ORDER)?;
        if zeros > 0 {
            io::copy(&mut io::repeat(0).take(zeros), &mut self.output)?;
        }
        self.open_byte = Some((index, bit));
        Ok(())
    }

    fn finish(mut self) -> Result<Exported> {
        if self.format == Format::Roaring {
            self.roaring.optimize();
            self.roaring.serialize_into(&mut self.output)?;
        }
        if let Some((_, byte)) = self.open_byte {
            self.output.write_all(&[byte])?;
        }
        Ok(self.exported)
    }
}

const OUT_OF_ORDER: &str = "the router sent offsets out of order";

fn summary(Exported { members, unnamed, missing_keys }: &Exported) -> Summary {
    let mut text = format!("Exported {}.", counted(*members, "member"));
    if *unnamed > 0 {
        text += &format!(" Left out {} with no name in the dictionary.", counted(*unnamed, "member"));
    }
    if let Some(first) = missing_keys.first() {
        let missing = counted(missing_keys.len() as u64, "missing key");
        text += &format!(" Took {missing}, such as {}, as empty.", quoted(first));
    }
    Summary { json: json!({ "members": members, "unnamed": unnamed, "missing_keys": missing_keys }), text }
}
