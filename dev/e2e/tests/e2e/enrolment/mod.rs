//! Machines with TPMs in software, `serve --enrol-listen`, and a real API server.

mod by_hand;
mod joining;
mod kubelet;
mod refusals;
mod site;
mod stale;
mod tokens;

use anyhow::{Context, Result};

use self::site::Site;

/// Each step has machines of its own, and finds no token.
macro_rules! steps {
    ($site:ident: $($step:path),+ $(,)?) => {
        $($step(&mut $site).with_context(|| format!("{}\n{}", stringify!($step), $site.last_words()))?;)+
    };
}

#[test]
fn machines_join_and_fetch() -> Result<()> {
    let mut site = Site::start()?;
    site.cluster.sign_certificates()?;
    steps!(site:
        joining::a_new_machine_becomes_a_node,
        joining::the_client_outlasts_an_outage_and_checks_the_server,
        joining::a_machine_fetches_what_it_is_granted,
        joining::p7_a_padded_certificate_is_verified,
        joining::p8_a_tpm_with_no_certificate_needs_its_fingerprint_listed,
        joining::a_chain_comes_from_the_chip_or_from_a_file,
        stale::a_machine_gets_no_stale_value,
        Site::check_that_logs_hold_no_secret,
    );
    Ok(())
}

/// Nothing signs here, so a token that has bought a certificate stays to be tried again.
#[test]
fn all_else_is_refused() -> Result<()> {
    let mut site = Site::start()?;
    steps!(site:
        refusals::false_evidence,
        refusals::other_keys_and_names,
        refusals::other_measurements,
        refusals::oversized_and_malformed_requests,
        tokens::a_code_counts_once,
        tokens::a_token_buys_one_certificate_for_one_name,
        tokens::a_registered_node_enrols_again_only_when_told,
        tokens::overlapping_requests_leave_one_token,
        tokens::a_late_failure_leaves_no_token,
        tokens::none_is_issued_while_any_token_buys_any_name,
        refusals::pending_machines_are_bounded,
        Site::check_that_metrics_count_what_is_logged,
        Site::check_that_logs_hold_no_secret,
    );
    Ok(())
}
