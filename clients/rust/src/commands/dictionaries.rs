//! The commands of `dictionaries.proto`.

use bytes::Bytes;

use crate::{
    Call, Client, bytes_of,
    text::{spell, spell_with},
    v1::*,
};

/// Dictionaries, which give each name an offset that never changes.
impl Client {
    /// Returns each name's offset, and gives one to each new name.
    pub fn assign_names(
        &self,
        dictionary: impl AsRef<[u8]>,
        names: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Call<AssignNamesRequest, Vec<u64>> {
        let (encoding, [dictionary], names) = spell_with([dictionary.as_ref()], names);
        self.ask(AssignNamesRequest { dictionary, names, encoding, ..Default::default() }, |it| it.offsets)
    }

    /// Looks up names' offsets, and gives out none.
    pub fn find_names(
        &self,
        dictionary: impl AsRef<[u8]>,
        names: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Call<FindNamesRequest, Vec<Option<u64>>> {
        let (encoding, [dictionary], names) = spell_with([dictionary.as_ref()], names);
        let request = FindNamesRequest { dictionary, names, encoding, ..Default::default() };
        self.ask(request, |it| it.results.iter().map(|found| found.offset).collect())
    }

    /// Looks up offsets' names.
    pub fn resolve_offsets(
        &self,
        dictionary: impl AsRef<[u8]>,
        offsets: impl IntoIterator<Item = u64>,
    ) -> Call<ResolveOffsetsRequest, Vec<Option<Bytes>>> {
        let (encoding, [dictionary]) = spell([dictionary.as_ref()]);
        let request =
            ResolveOffsetsRequest { dictionary, offsets: Vec::from_iter(offsets), encoding, ..Default::default() };
        self.ask(request, |it| it.names.into_iter().map(bytes_of).collect())
    }

    /// Writes the names' bits in a key, and returns how many changed. If it fails, new names may have got their offsets.
    pub fn mark_names(
        &self,
        dictionary: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
        names: impl IntoIterator<Item: AsRef<[u8]>>,
        value: bool,
    ) -> Call<MarkNamesRequest, u64> {
        let (encoding, [dictionary, key], names) = spell_with([dictionary.as_ref(), key.as_ref()], names);
        let request = MarkNamesRequest { dictionary, key, names, value, encoding, ..Default::default() };
        self.ask(request, |it| it.changed)
    }

    /// Removes names and leaves their bits, and returns how many the dictionary held.
    pub fn forget_names(
        &self,
        dictionary: impl AsRef<[u8]>,
        names: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Call<ForgetNamesRequest, u64> {
        let (encoding, [dictionary], names) = spell_with([dictionary.as_ref()], names);
        self.ask(ForgetNamesRequest { dictionary, names, encoding, ..Default::default() }, |it| it.forgotten)
    }

    /// Removes names, and clears their bits in all of the dictionary's keys. If it fails, some may be cleared: repeat it.
    pub fn erase_names(
        &self,
        dictionary: impl AsRef<[u8]>,
        names: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Call<EraseNamesRequest> {
        let (encoding, [dictionary], names) = spell_with([dictionary.as_ref()], names);
        self.call(EraseNamesRequest { dictionary, names, encoding, ..Default::default() })
    }

    /// Makes the bitmaps that match a glob remember a dictionary, and returns how many changed.
    pub fn attach_dictionary(
        &self,
        dictionary: impl AsRef<[u8]>,
        glob: impl AsRef<[u8]>,
    ) -> Call<AttachDictionaryRequest, u64> {
        let (encoding, [dictionary, glob]) = spell([dictionary.as_ref(), glob.as_ref()]);
        let request = AttachDictionaryRequest { dictionary, pattern: glob, encoding, ..Default::default() };
        self.ask(request, |it| it.changed)
    }

    /// Tells which dictionaries a key remembers.
    pub fn key_dictionaries(&self, key: impl AsRef<[u8]>) -> Call<KeyDictionariesRequest> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.call(KeyDictionariesRequest { key, encoding, ..Default::default() })
    }

    /// Counts a dictionary's names.
    pub fn count_names(&self, dictionary: impl AsRef<[u8]>) -> Call<CountNamesRequest, u64> {
        let (encoding, [dictionary]) = spell([dictionary.as_ref()]);
        self.ask(CountNamesRequest { dictionary, encoding, ..Default::default() }, |it| it.count)
    }
}
