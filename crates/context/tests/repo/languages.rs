//! Imports lead where each language's own tools would go. Every project has decoys with tempting names.

use skipfill_context::repo::Relation;

use crate::project::{Project, ask, at, related};

#[track_caller]
fn assert_imports(files: &[(&str, &str)], cases: &[(&str, &str, &[&str])]) {
    for &(path, text, expected) in cases {
        let project = Project::new(files);
        project.write(path, text);
        assert_eq!(related(&ask(&project.open(), at(path)), Relation::Import), expected, "{path}: {text}");
    }
}

#[test]
fn rust() {
    let files = [
        ("Cargo.toml", "[workspace]\n[workspace.dependencies]\nshop-money = { path = 'money' }"),
        ("money/Cargo.toml", "[package]\nname = 'shop-money'\n[lib]\npath = 'money.rs'"),
        ("money/money.rs", "mod coin;\nmod rate;\npub use coin::Coin as Cash;\npub use rate::*;"),
        ("money/coin.rs", "pub struct Coin(u8);"),
        ("money/rate.rs", "pub fn convert() {}"),
        (
            "app/Cargo.toml",
            "[package]\nname = 'the-app'\n[dependencies]\nshop-money.workspace = true\nlog = '1'\nold = { path = '../money', package = 'shop-money' }",
        ),
        ("app/src/lib.rs", "pub mod cart;\npub mod net;\npub use self::net::tcp::Socket;"),
        ("app/src/main.rs", "mod flags;\nmod run;\nfn main() {}"),
        ("app/src/flags.rs", "pub struct Flags;"),
        ("app/src/cart.rs", "mod item;\nmod tax;\npub struct Cart;"),
        ("app/src/cart/item.rs", "pub enum Item { Book }"),
        ("app/src/net/mod.rs", "pub mod tcp;\npub const PORT: u16 = 1;"),
        ("app/src/net/tcp.rs", "pub struct Socket { port: u16 }"),
        ("app/src/item.rs", "fn decoy() {}"),
        ("app/tests/common/mod.rs", "pub fn set_up() {}"),
        ("log/Cargo.toml", "[package]\nname = 'log'"),
        ("log/src/lib.rs", "pub fn info() {}"),
    ];
    let tax = "app/src/cart/tax.rs";
    assert_imports(
        &files,
        &[
            (tax, "use super::item::Item;", &["app/src/cart/item.rs"]),
            (
                tax,
                "use crate::{cart::Cart, net::{self, tcp::Socket as S}};",
                &["app/src/cart.rs", "app/src/net/mod.rs", "app/src/net/tcp.rs"],
            ),
            (tax, "use crate::Socket;", &["app/src/net/tcp.rs"]),
            (tax, "fn port() -> u16 { super::super::net::PORT }", &["app/src/net/mod.rs"]),
            (tax, "use shop_money::{Cash, convert};", &["money/coin.rs", "money/rate.rs"]),
            (tax, "use old::Cash;", &["money/coin.rs"]),
            (tax, "use std::net::tcp;\nuse log::info;\n// use crate::cart::Cart;", &[]),
            (tax, "mod tests { use super::*; }", &[]),
            (tax, "mod tests { use super::super::item::Item; }", &["app/src/cart/item.rs"]),
            (tax, "#[path = \"../flags.rs\"]\nmod item;", &["app/src/flags.rs"]),
            ("app/src/cart.rs", "mod item;", &["app/src/cart/item.rs"]),
            ("app/src/run.rs", "use crate::main;", &["app/src/main.rs"]),
            (
                "app/tests/buy.rs",
                "mod common;\nuse the_app::cart::Cart;",
                &["app/src/cart.rs", "app/tests/common/mod.rs"],
            ),
        ],
    );
}

#[test]
fn python() {
    let files = [
        ("src/store/__init__.py", "from .cart import Cart as Basket\nfrom .rates import *"),
        ("src/store/cart.py", "class Cart: pass"),
        ("src/store/rates.py", "VAT = 20"),
        ("src/store/json.py", "def decoy(): pass"),
        ("src/store/pay/__init__.py", ""),
        ("src/store/pay/card.py", "def charge(amount): ..."),
        ("src/store/fast.pyi", "def native() -> int: ..."),
        ("scripts/helper.py", "def assist(): pass"),
        ("libs/mail/pyproject.toml", "[project]"),
        ("libs/mail/mailer/__init__.py", "def send(to): pass"),
    ];
    let bank = "src/store/pay/bank.py";
    assert_imports(
        &files,
        &[
            (bank, "from . import card", &["src/store/pay/card.py"]),
            (bank, "from ..cart import Cart\nfrom ..fast import native", &["src/store/cart.py", "src/store/fast.pyi"]),
            (bank, "def late():\n    import store.pay.card as card", &["src/store/pay/card.py"]),
            (bank, "from store import (\n    Basket,\n    VAT,\n)", &["src/store/cart.py", "src/store/rates.py"]),
            (bank, "from ......outside import x\nimport card\n'import store.cart'", &[]),
            ("src/store/view.py", "import json", &[]),
            ("tests/test_cart.py", "from store.cart import *\nimport helper", &["src/store/cart.py"]),
            (
                "scripts/run.py",
                "import os, helper\nfrom mailer import send",
                &["libs/mail/mailer/__init__.py", "scripts/helper.py"],
            ),
        ],
    );
    let package = [("__init__.py", ""), ("cart.py", "class Cart: pass")];
    assert_imports(&package, &[("view.py", "from shop.cart import Cart", &["cart.py"])]);
}

#[test]
fn javascript_and_typescript() {
    let files = [
        (
            "base.json",
            "{ // shared\n \"compilerOptions\": { \"baseUrl\": \"web\", \"paths\": { \"@/*\": [\"src/*\"], }, }, }",
        ),
        ("web/tsconfig.json", r#"{ "extends": "../base" }"#),
        ("web/package.json", r##"{ "imports": { "#old/*": { "default": "./src/*.cjs" } } }"##),
        ("web/src/cart.ts", "export class Cart {}"),
        ("web/src/cart.js", "exports.compiled = true;"),
        ("web/src/legacy.cjs", "module.exports = 1;"),
        ("web/src/parts/index.ts", "export { default as Button } from './button';\nexport * from './menu';"),
        ("web/src/parts/button.tsx", "export default function Button() { return <b/>; }"),
        ("web/src/parts/menu.ts", "export const entries = [];"),
        ("web/src/react.ts", "export let decoy;"),
        (
            "kit/package.json",
            r#"{ "name": "@shop/kit", "main": "dist/index.js", "exports": { "./dates": "./lib/time.js" } }"#,
        ),
        ("kit/src/index.ts", "export function tool() {}"),
        ("kit/lib/time.js", "export const now = 0;"),
    ];
    let page = "web/src/page.ts";
    assert_imports(
        &files,
        &[
            (page, "import { Cart } from './cart';", &["web/src/cart.ts"]),
            (page, "import type { Cart } from \"./cart.js\";", &["web/src/cart.ts"]),
            (
                page,
                "import { Button, entries } from './parts';",
                &["web/src/parts/button.tsx", "web/src/parts/menu.ts"],
            ),
            (page, "import * as parts from '@/parts';", &["web/src/parts/index.ts"]),
            (
                page,
                "import 'src/cart';\nimport old = require('#old/legacy');",
                &["web/src/cart.ts", "web/src/legacy.cjs"],
            ),
            (
                page,
                "import { tool } from '@shop/kit';\nawait import('@shop/kit/dates');",
                &["kit/lib/time.js", "kit/src/index.ts"],
            ),
            (page, "import React from 'react';\nimport '../../../cart';", &[]),
            ("web/src/tool.js", "const cart = require('./cart');", &["web/src/cart.js"]),
        ],
    );
}

#[test]
fn go() {
    let files = [
        ("go.mod", "// The shop.\nmodule example.com/shop/v2\n\ngo 1.22"),
        ("cart/cart.go", "package cart\ntype Cart struct{ Size int }"),
        ("cart/limits.go", "package cart\nconst (\n\tMost = 9\n)"),
        ("cart/unused.go", "package cart\nfunc Unused() {}"),
        ("cart/cart_test.go", "package cart\nfunc fixture() {}"),
        ("fmt/decoy.go", "package fmt\nfunc Println() {}"),
        ("tools/go.mod", "module other.org/tools"),
        ("tools/lint/lint.go", "package lint\nvar Strict bool"),
        ("vendor/far.io/uuid/new.go", "package uuid\nfunc New() string { return \"\" }"),
    ];
    assert_imports(
        &files,
        &[
            (
                "main.go",
                "package main\nimport (\n\"fmt\"\n\"example.com/shop/v2/cart\"\n)\nfunc f(c cart.Cart) { fmt.Println(cart.Most) }",
                &["cart/cart.go", "cart/limits.go"],
            ),
            (
                "main.go",
                "package main\nimport \"example.com/shop/v2/cart\"",
                &["cart/cart.go", "cart/limits.go", "cart/unused.go"],
            ),
            (
                "main.go",
                "package main\nimport l \"other.org/tools/lint\"\nimport \"far.io/uuid\"\nvar a, b = l.Strict, uuid.New()",
                &["tools/lint/lint.go", "vendor/far.io/uuid/new.go"],
            ),
            ("cart/add.go", "package cart\nfunc (c *Cart) Add() { fixture() }", &["cart/cart.go"]),
            ("cart/add_test.go", "package cart\nfunc TestAdd() { fixture() }", &["cart/cart_test.go"]),
        ],
    );
}

#[test]
fn java() {
    let files = [
        ("src/main/java/shop/Cart.java", "package shop;\npublic class Cart { public static class Line {} }"),
        ("src/main/java/shop/Unused.java", "package shop;\ninterface Unused {}"),
        ("src/main/java/shop/pay/Card.java", "package shop.pay;\npublic record Card(int number) {}"),
        ("src/main/java/shop/pay/Bank.java", "package shop.pay;\npublic enum Bank { FIRST }"),
        ("src/main/java/shop/List.java", "package shop;\nclass List { int decoy; }"),
    ];
    let (test, view) = ("src/test/java/shop/CartTest.java", "src/main/java/web/View.java");
    assert_imports(
        &files,
        &[
            (
                view,
                "package web;\nimport shop.Cart.Line;\nimport static shop.pay.Bank.FIRST;",
                &["src/main/java/shop/Cart.java", "src/main/java/shop/pay/Bank.java"],
            ),
            (
                view,
                "package web;\nimport shop.pay.*;\nclass View { Card card; Cart cart; }",
                &["src/main/java/shop/pay/Card.java"],
            ),
            (
                test,
                "package shop;\nimport java.util.List;\nclass CartTest { List<Cart> carts; }",
                &["src/main/java/shop/Cart.java"],
            ),
        ],
    );
}

#[test]
fn c_and_cpp() {
    let files = [
        ("include/shop/cart.hpp", "namespace shop { class Cart; }"),
        ("include/version.h", "#define VERSION 3"),
        ("src/util.h", "int near(void);"),
        ("src/string.h", "void decoy(char *text);"),
        ("other/util.h", "long far(int miles);"),
    ];
    assert_imports(
        &files,
        &[
            ("src/main.c", "#include \"util.h\"\n#include <string.h>", &["src/util.h"]),
            (
                "src/deep/main.c",
                "#ifdef A\n#  include \"util.h\"\n#endif\n#include <version.h>",
                &["include/version.h", "src/util.h"],
            ),
            (
                "src/cart.cpp",
                "#include <shop/cart.hpp>\n#include \"../other/util.h\"",
                &["include/shop/cart.hpp", "other/util.h"],
            ),
            ("src/main.c", "/*\n#include \"util.h\"\n*/\n#include \"/usr/include/util.h\"", &[]),
        ],
    );
}

#[test]
fn cycles_of_exports_end() {
    let files = [("a.ts", "export * from './b';\nexport { x } from './b';"), ("b.ts", "export * from './a';")];
    assert_imports(&files, &[("main.ts", "import { y } from './a';", &["a.ts"])]);
}

#[test]
fn go_parses_only_the_files_of_a_package_that_declare_a_name_in_use() {
    let garbled = format!("func Unused() {}", "]] }} )) ".repeat(99));
    let project = Project::new(&[
        ("main.go", "package main\n\nfunc main() { Sum(Limit, Pair{}) }\n"),
        ("sum.go", "package main\n\nfunc Sum[T any](values ...T) {}\n"),
        ("limits.go", "package main\n\nconst (\n\tLeast = iota\n\tLimit\n)\n"),
        ("pair.go", "package main\n\ntype Pair struct{ left int }\n"),
        ("garbled.go", &garbled),
    ]);
    let repo = project.open();
    assert_eq!(related(&ask(&repo, at("main.go")), Relation::Import), ["limits.go", "pair.go", "sum.go"]);
    assert_eq!(repo.skipped(), []);
}
