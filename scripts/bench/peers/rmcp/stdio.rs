//! Serves the peer on stdio.

mod peer;

use rmcp::ServiceExt;

fn main() -> peer::Outcome {
    peer::run(async |peer| {
        // Unlike `stdio`, this transport hands no message to another thread.
        peer.serve(rmcp::transport::io::stdio_pipes()).await?.waiting().await?;
        Ok(())
    })
}
