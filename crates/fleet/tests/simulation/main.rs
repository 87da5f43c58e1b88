//! The protocol on virtual time, between instances whose clocks differ and a model of Redis.

#![cfg(test)]

mod instance;
mod network;
mod random_faults;
mod redis;
mod scenarios;
mod site;
mod world;
