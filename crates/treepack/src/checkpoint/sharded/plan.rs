//! Deciding which rank writes each piece, and writing that down as the index.

use std::cmp::Reverse;
use std::collections::HashMap;

use treepack_codec::format::{Marks, Tie};
use treepack_core::path::{Segment, Trail};
use treepack_step::BLOCK;

use super::cells::{Cells, Piece};
use super::index::{
    BY_RANK_CLASS, ESCAPE, Elements, Index, Kind, MARKED_CLASS, MAX_SMALL, Numbered, Reference, TEXT,
    child_name, part_range, piece_name,
};
use super::merge::{Content, Merged, Node, Variant};
use crate::checkpoint::arrays::unique;
use crate::{Dict, Error, Record, Result, Value};

/// What several ranks have is cut in parts, about this many for each. None then writes an eighth more than its share.
const PARTS_FOR_A_RANK: usize = 8;
/// Each reader opens the files of every writer, so large arrays are not cut finer for more ranks than this.
const MAX_SHARING_RANKS: usize = 32;

pub(super) struct Plan {
    pub index: Index,
    /// The path and the count of each array that has NaNs.
    pub nans: Vec<(String, u64)>,
    /// The paths of the large arrays that differ between ranks.
    pub drifted: Vec<String>,
    arrays: Vec<Stored>,
    /// By rank.
    writes: Vec<Vec<Write>>,
}

/// An array that is written. Others that are equal to it in every rank refer to it.
struct Stored {
    name: String,
    kind: Kind,
    differs: bool,
}

struct Write {
    array: u32,
    cell: u32,
    part: u32,
    /// Among its rank's.
    piece: u32,
}

impl Plan {
    pub fn new(Merged { root, mut arrays }: Merged, ranks: usize) -> Result<Self> {
        arrays.iter_mut().for_each(Cells::sort);
        let mut survey = Survey { arrays: &arrays, ..Survey::default() };
        survey.visit(&root, "", &Trail::root())?;
        let Survey { mut stored, cells, numbers, mut tables, nans, drifted, .. } = survey;
        let (references, writes) = share_out(&mut stored, &cells, ranks, &mut tables);

        let mut rendering = Rendering {
            arrays: &arrays,
            stored: &stored,
            numbers,
            references,
            ranks,
            tables,
            kinds: Numbered::default(),
            ties: HashMap::new(),
        };
        let tree = rendering.node(root, ranks, "")?.0;
        let index = Index { tree, kinds: rendering.kinds.into_vec(), tables: rendering.tables.into_vec() };
        Ok(Self { index, nans, drifted, arrays: stored, writes })
    }

    /// For each thing that the rank writes: its name, the number of the piece, which part of it, and of how many.
    pub fn writes_of(&self, rank: usize) -> impl Iterator<Item = (String, [u64; 3])> {
        self.writes[rank].iter().map(|&Write { array, cell, part, piece }| {
            let Stored { name, kind, .. } = &self.arrays[array as usize];
            (
                piece_name(name, cell as usize, part as usize, kind.parts),
                [piece.into(), part.into(), kind.parts as u64],
            )
        })
    }
}

/// The first walk, which checks and names the arrays.
#[derive(Default)]
struct Survey<'a> {
    arrays: &'a [Cells],
    stored: Vec<Stored>,
    /// Those of each of `stored`.
    cells: Vec<&'a Cells>,
    /// Which of `stored` each of `arrays` is.
    numbers: HashMap<usize, usize>,
    by_fingerprint: HashMap<(Option<Elements>, Vec<usize>, u128), usize>,
    names: HashMap<String, usize>,
    tables: Numbered<String>,
    nans: Vec<(String, u64)>,
    drifted: Vec<String>,
}

impl Survey<'_> {
    fn visit(&mut self, node: &Node, name: &str, trail: &Trail<'_>) -> Result<()> {
        node.variants.iter().try_for_each(|variant| match &variant.content {
            Content::Plain(_) => Ok(()),
            Content::Array(number) => self.array(*number, name, trail).map_err(|error| error.at(trail)),
            Content::Items(_, children) => children.iter().enumerate().try_for_each(|(index, child)| {
                self.visit(child, &child_name(name, None, index), &trail.child(Segment::Index(index)))
            }),
            Content::Entries(_, children, _) => {
                children.iter().enumerate().try_for_each(|(index, (key, child))| {
                    let segment = child_name("", Some(key), index);
                    self.visit(
                        child,
                        &child_name(name, Some(key), index),
                        &trail.child(Segment::Key(&segment)),
                    )
                })
            }
        })
    }

    fn array(&mut self, number: usize, name: &str, trail: &Trail<'_>) -> Result<()> {
        let cells = &self.arrays[number];
        let stored = *self.by_fingerprint.entry(cells.fingerprint()).or_insert(self.stored.len());
        if stored == self.stored.len() {
            let (name, kind) = (unique(name.to_owned(), &mut self.names), cells.kind(&mut self.tables)?);
            self.stored.push(Stored { name, kind, differs: cells.differs() });
            self.cells.push(cells);
        }
        self.numbers.insert(number, stored);
        self.nans
            .extend(Some(cells.nans()).filter(|&count| count > 0).map(|count| (trail.to_string(), count)));
        self.drifted
            .extend((self.stored[stored].differs && cells.byte_len() > MAX_SMALL).then(|| trail.to_string()));
        Ok(())
    }
}

/// The numbers of an array's tables of writers and of differences.
type Tables = (usize, Option<usize>);

/// Gives each array's tables, and what each rank writes.
///
/// It depends only on what the ranks have, so a frozen array stays with its writer, who can then link its file.
fn share_out(
    stored: &mut [Stored],
    arrays: &[&Cells],
    ranks: usize,
    tables: &mut Numbered<String>,
) -> (Vec<Tables>, Vec<Vec<Write>>) {
    let is_shared =
        |stored: &Stored, cell: &[Piece]| !stored.differs && cell[0].rank != cell[cell.len() - 1].rank;
    let shared_lens = |(stored, cells): (&Stored, &&Cells)| {
        Vec::from_iter(cells.iter().filter(|cell| is_shared(stored, cell)).map(|cell| cells.len_of(cell)))
    };
    let total: usize = stored.iter().zip(arrays).flat_map(shared_lens).sum();
    let part_len = BLOCK.max(1 << (total / (PARTS_FOR_A_RANK * ranks.min(MAX_SHARING_RANKS))).max(1).ilog2());

    let (mut writes, mut loads) = (Vec::from_iter((0..ranks).map(|_| Vec::new())), vec![0; ranks]);
    let (mut writers, mut differences, mut open) = (Vec::new(), Vec::new(), Vec::new());
    for (array, (stored, cells)) in stored.iter_mut().zip(arrays).enumerate() {
        let parts = shared_lens((stored, cells)).into_iter().max().map_or(1, |len| len.div_ceil(part_len));
        let (mut own_writers, mut rows) = (Vec::new(), [const { Vec::new() }; 3]);
        stored.kind.parts = parts;
        for (number, cell) in cells.iter().enumerate() {
            let write = |part: usize, piece| Write {
                array: array as u32,
                cell: number as u32,
                part: part as u32,
                piece,
            };
            let lens = (0..parts).map(|part| (part, part_range(cells.len_of(cell), part, parts).len()));
            own_writers.extend(std::iter::repeat_n(cell[0].rank as usize, parts));
            if is_shared(stored, cell) {
                open.extend(lens.filter(|(_, len)| *len > 0).map(|(part, len)| (len, cell, write(part, 0))));
                continue;
            }
            // The first holder of each value writes it.
            let mut firsts = HashMap::new();
            let writer_of =
                Vec::from_iter(cell.iter().map(|piece| *firsts.entry(piece.hash).or_insert(piece)));
            for (piece, writer) in cell.iter().zip(writer_of) {
                for (part, len) in lens.clone().filter(|(_, len)| *len > 0 && std::ptr::eq(piece, writer)) {
                    writes[piece.rank as usize].push(write(part, piece.number));
                    // Small ones come and go as they differ, and would move everything else.
                    loads[piece.rank as usize] += if cells.byte_len() > MAX_SMALL { len } else { 0 };
                }
                if firsts.len() > 1 {
                    let row = [number, piece.rank as usize, writer.rank as usize];
                    rows.iter_mut().zip(row).for_each(|(column, number)| column.push(number));
                }
            }
        }
        differences.push(stored.differs.then(|| tables.add_table(&rows.concat())));
        writers.push(own_writers);
    }

    open.sort_by_key(|(len, ..)| Reverse(*len));
    for (len, cell, write) in open {
        let holder = cell.iter().min_by_key(|piece| loads[piece.rank as usize]).unwrap_or(&cell[0]);
        let (rank, array) = (holder.rank as usize, write.array as usize);
        writers[array][write.cell as usize * stored[array].kind.parts + write.part as usize] = rank;
        loads[rank] += len;
        writes[rank].push(Write { piece: holder.number, ..write });
    }
    writes.iter_mut().for_each(|own| own.sort_by_key(|write| (write.array, write.cell, write.part)));
    (writers.iter().map(|writers| tables.add_table(writers)).zip(differences).collect(), writes)
}

/// The second walk, which makes the index's tree.
struct Rendering<'a> {
    arrays: &'a [Cells],
    stored: &'a [Stored],
    numbers: HashMap<usize, usize>,
    references: Vec<Tables>,
    ranks: usize,
    tables: Numbered<String>,
    kinds: Numbered<Kind>,
    ties: HashMap<String, Tie>,
}

impl Rendering<'_> {
    /// `holders` is how many ranks have its parent. It gives the size of its largest array too.
    fn node(&mut self, Node { variants, .. }: Node, holders: usize, name: &str) -> Result<(Value, usize)> {
        let (present, count) =
            (variants.iter().map(|variant| variant.ranks.len()).sum::<usize>(), variants.len());
        let (mut choices, mut values, mut largest) = (Vec::new(), Vec::new(), 0);
        for (variant, choice) in variants.into_iter().zip(1..) {
            if count == 1 && present == holders {
                return self.variant(variant, name);
            }
            choices.resize(self.ranks, 0);
            variant.ranks.iter().for_each(|&rank| choices[rank as usize] = choice);
            let (value, size) = match variant.content {
                Content::Plain(value) if count > 1 && value.children().next().is_some() => {
                    (as_text(&value)?, 0)
                }
                _ => self.variant(variant, name)?,
            };
            values.push(value);
            largest = largest.max(size);
        }
        let fields = [
            ("choices", (self.tables.add_table(&choices) as u64).into()),
            ("is_partial", (present < holders).into()),
            ("is_large", (largest > MAX_SMALL).into()),
            ("variants", Value::List(values)),
        ];
        Ok((Record::new(BY_RANK_CLASS, Dict::from_iter(fields)).into(), largest))
    }

    fn variant(
        &mut self,
        Variant { ranks, tie, attributes, content }: Variant,
        name: &str,
    ) -> Result<(Value, usize)> {
        let mut marks = Marks::default().with_attributes(attributes)?;
        marks.tie = tie.map(|path| *self.ties.entry(path).or_insert_with(Tie::unique));
        let mut largest = 0;
        let mut child = |node: Node, name: String| {
            self.node(node, ranks.len(), &name).map(|(value, size)| (value, largest = largest.max(size)).0)
        };
        let mut value = match content {
            Content::Plain(mut value) => value.visit_mut(escape).map(|()| value)?,
            Content::Entries(mut shell, children, _) => {
                let entry = |(index, (key, node)): (usize, (Value, Node))| {
                    child(node, child_name(name, Some(&key), index)).map(|value| (key, value))
                };
                let entries = Dict::from_entries(
                    children.into_iter().enumerate().map(entry).collect::<Result<Vec<_>>>()?,
                )?;
                shell.as_dict_mut().into_iter().zip([entries]).for_each(|(dict, entries)| *dict = entries);
                shell
            }
            Content::Items(mut shell, children) => {
                for (index, ((_, place), node)) in shell.children_mut().zip(children).enumerate() {
                    *place = child(node, child_name(name, None, index))?;
                }
                shell
            }
            Content::Array(array) => {
                let (number, size) = (self.numbers[&array], self.arrays[array].byte_len());
                let (stored, (writers, differences)) = (&self.stored[number], self.references[number]);
                let (kind, name) = (
                    self.kinds.add(stored.kind.clone()),
                    Some(stored.name.clone()).filter(|own| own != name),
                );
                let text = Value::String(Reference { kind, writers, differences, name }.to_text());
                largest = size;
                if marks.is_empty() {
                    text
                } else {
                    Record::new(MARKED_CLASS, Dict::from_iter([("array", text)])).into()
                }
            }
        };
        value.set_marks(marks);
        Ok((value, largest))
    }
}

fn escape(_: &Trail<'_>, node: &mut Value) -> Result<()> {
    if let Value::String(text) = node
        && text.starts_with(ESCAPE)
    {
        text.insert(0, ESCAPE);
    }
    Ok(())
}

fn as_text(value: &Value) -> Result<Value> {
    let text = String::from_utf8(crate::to_vec(value)?).map_err(Error::invalid)?;
    // A string has no line break of its own in JSON, so this takes out only the layout.
    Ok(Value::String(format!("{ESCAPE}{TEXT}{}", String::from_iter(text.lines().map(str::trim_start)))))
}
