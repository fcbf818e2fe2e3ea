//! The contracts between bitshard's clients, routers, nodes and files.
