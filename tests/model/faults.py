"""Faults to plant, each of which 816eb24 had."""

from sharing_server.admin import transfer
from sharing_server.admin.consequences import shares
from sharing_server.admin.edits import endings
from sharing_server.scan import column_history, decisions, sources


def a_key_that_is_left_out_is_lifted():
    shares.ShareComparison._is_named = lambda *arguments: True


def an_ended_secret_comes_back():
    endings._end_secret = lambda *arguments: None
    transfer._with_stored_secrets = lambda change, file, stored: file


def deleted_rows_go_out_in_originals():
    decisions.TrimmedSource = lambda *parts, **_: sources.Originals(*parts)


def a_renamed_column_is_no_longer_hidden():
    column_history._by_path = lambda bearers: {}
