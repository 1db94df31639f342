//! Reads the table. A line that makes no sense stops the build, which names it.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io, mem};

use crate::table::{Constant, Declaration, Element, Noted, Routine, Structure, Table};

#[derive(Default)]
struct Parser {
    table: Table,
    /// Each type as a list of one, and the lists that are made of them.
    lists: HashMap<String, Vec<Element>>,
    comment: String,
    /// What the last `for` said.
    elements: Vec<Element>,
    is_generic: bool,
}

pub fn folder(folder: &Path) -> io::Result<Table> {
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "txt"));
    files.sort_by_key(|file| (!file.ends_with("types.txt"), file.clone()));
    let mut parser = Parser::default();
    for file in files {
        parser.begin_section(Vec::new(), false);
        let text = fs::read_to_string(&file)?.replace("\n    ", " ");
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let complaint = || io::Error::other(format!("{}: cannot understand: {line}", file.display()));
            parser.line(line).ok_or_else(complaint)?;
        }
    }
    Ok(parser.table)
}

impl Parser {
    fn line(&mut self, line: &str) -> Option<()> {
        let (keyword, rest) = line.split_once(' ').unwrap_or((line, ""));
        match keyword {
            "//" => self.comment += &format!("{line}\n"),
            "type" => self.define_type(rest)?,
            "list" => {
                let (name, members) = sides(rest)?;
                self.lists.insert(name.to_owned(), self.elements(members)?);
            }
            "for" => {
                let plain = rest.strip_suffix(", not generic");
                self.begin_section(self.elements(plain.unwrap_or(rest))?, plain.is_none());
            }
            "once" => self.begin_section(Vec::new(), false),
            "handle" => self.table.handles.push(noted(&mut self.comment, rest.to_owned())),
            "constant" => {
                let (left, value) = sides(rest)?;
                let constant = Constant { declaration: declaration(left)?, value: value.to_owned() };
                self.table.constants.push(noted(&mut self.comment, constant));
            }
            "struct" => {
                let (name, fields) = rest.strip_suffix('}')?.split_once(" {")?;
                let fields = fields.trim().split_terminator(';').map(declaration).collect::<Option<_>>()?;
                self.table.structures.push(noted(&mut self.comment, Structure { name: name.into(), fields }));
            }
            _ => {
                let routine = self.routine(line)?;
                self.table.routines.push(noted(&mut self.comment, routine));
            }
        }
        Some(())
    }

    fn begin_section(&mut self, elements: Vec<Element>, is_generic: bool) {
        (self.elements, self.is_generic) = (elements, is_generic);
    }

    fn define_type(&mut self, text: &str) -> Option<()> {
        let (name, rest) = sides(text)?;
        let columns: Vec<_> = rest.split(',').map(str::trim).collect();
        let (name, c) = (name.to_owned(), columns[0].to_owned());
        let element = match columns[1..] {
            [rust, bits] => {
                Element { name, underlying: c.clone(), c, rust: rust.into(), bits: bits.parse().ok()? }
            }
            [other] => Element { name, c, ..self.elements(other.strip_prefix("as ")?)?.pop()? },
            _ => return None,
        };
        self.lists.insert(element.name.clone(), vec![element]);
        Some(())
    }

    fn elements(&self, names: &str) -> Option<Vec<Element>> {
        let lists = names.split_whitespace().map(|name| self.lists.get(name).cloned());
        Some(lists.collect::<Option<Vec<_>>>()?.concat())
    }

    fn routine(&self, line: &str) -> Option<Routine> {
        let (prototype, call) = sides(line)?;
        let (head, parameters) = prototype.strip_suffix(')')?.split_once('(')?;
        let Declaration { of: result, name } = declaration(head)?;
        let named = parameters.split(',').filter(|text| !matches!(text.trim(), "void" | "..."));
        Some(Routine {
            is_generic: self.is_generic && name.contains("TYPENAME"),
            result,
            name,
            parameters: named.map(declaration).collect::<Option<_>>()?,
            is_variadic: parameters.ends_with("..."),
            call: call.to_owned(),
            elements: self.elements.clone(),
        })
    }
}

fn noted<T>(comment: &mut String, item: T) -> Noted<T> {
    Noted { comment: mem::take(comment), item }
}

fn sides(text: &str) -> Option<(&str, &str)> {
    text.split_once('=').map(|(left, right)| (left.trim(), right.trim()))
}

fn declaration(text: &str) -> Option<Declaration> {
    let text = text.trim();
    let (of, name) = text.split_at(text.rfind([' ', '*'])? + 1);
    Some(Declaration { of: of.to_owned(), name: name.to_owned() })
}
