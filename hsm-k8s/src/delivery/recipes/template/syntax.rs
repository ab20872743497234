//! Parsing, within limits that keep the parser and the tree off the end of the stack.

use minijinja::{
    machinery::{self, Token, ast::Stmt},
    syntax::SyntaxConfig,
};

use super::Fault;

impl From<minijinja::Error> for Fault {
    fn from(error: minijinja::Error) -> Self {
        // The parser sees no values.
        Self { line: error.line(), ..error.detail().unwrap_or("the syntax is wrong").into() }
    }
}

pub(super) fn parse(text: &str) -> Result<Stmt<'_>, Fault> {
    if text.len() > 32 << 10 {
        return Err("it is longer than 32 KiB; split it".into());
    }
    let syntax = SyntaxConfig::builder().keep_trailing_newline(true).build()?;
    let mut shape = Shape::default();
    for token in machinery::tokenize(text, false, syntax.clone()) {
        let (token, span) = token?;
        shape.add(&token).map_err(|cause| Fault::from(cause).at(span))?;
    }
    Ok(machinery::parse(text, "template", syntax)?)
}

/// What the parser would recurse on.
#[derive(Default)]
struct Shape {
    /// Tokens so far in this tag.
    tokens: usize,
    brackets: usize,
    /// The depth of each open block: an `elif` nests as well.
    blocks: Vec<usize>,
    is_statement: bool,
    is_set: bool,
}

impl Shape {
    fn add(&mut self, token: &Token<'_>) -> Result<(), &'static str> {
        self.tokens += 1;
        match token {
            Token::VariableStart | Token::BlockStart | Token::TemplateData(_) => {
                (self.tokens, self.brackets, self.is_set) = (0, 0, false);
                self.is_statement = matches!(token, Token::BlockStart);
            }
            Token::Ident(word) if self.is_statement && self.tokens == 1 => match *word {
                "if" | "for" => self.blocks.push(1),
                "elif" => self.blocks.last_mut().into_iter().for_each(|depth| *depth += 1),
                "endif" | "endfor" => drop(self.blocks.pop()),
                "set" => self.is_set = true,
                "else" => {}
                _ => return Err("that statement is not supported; use if, for, set or raw"),
            },
            Token::Assign => {}
            _ if self.is_set && self.tokens == 3 => return Err("write set as `set NAME = VALUE`"),
            Token::BracketOpen | Token::ParenOpen | Token::BraceOpen => self.brackets += 1,
            Token::BracketClose | Token::ParenClose | Token::BraceClose => {
                self.brackets = self.brackets.saturating_sub(1)
            }
            _ => {}
        }
        if self.tokens > 128 || self.brackets > 8 {
            return Err("a tag has over 128 tokens or 8 levels of brackets; split it with set");
        }
        if self.blocks.iter().sum::<usize>() > 16 {
            return Err("if, elif and for are nested more than 16 deep; flatten them");
        }
        Ok(())
    }
}
