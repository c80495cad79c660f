//! The sandbox's DNS server. It asks nobody: every name gets a made-up address, and the gateway looks the
//! real one up only after a call to that name has been allowed.

use std::convert::Infallible;
use std::net::Ipv4Addr;

use postern_types::Host;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::net::UdpSocket;

use super::names::NameWriter;

/// An address keeps its meaning for the whole run, so clients may cache it freely.
const TTL_SECONDS: u32 = 3600;

pub(super) async fn serve(socket: UdpSocket, mut names: NameWriter) -> Infallible {
    let mut query = [0; 1024];
    loop {
        let Ok((length, client)) = socket.recv_from(&mut query).await else { continue };
        if let Some(reply) = answer(query.split_at(length).0, &mut names)
            && let Err(error) = socket.send_to(&reply, client).await
        {
            tracing::debug!("cannot answer a DNS query: {error}");
        }
    }
}

/// Returns nothing for bytes that are not a query with one question.
fn answer(query: &[u8], names: &mut NameWriter) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
    let [question] = query.questions.as_slice() else { return None };
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());

    let host = question.qname.to_string().parse::<Host>().ok().filter(|host| host.address().is_none());
    match host {
        None => *reply.rcode_mut() = RCODE::NameError,
        Some(host) if question.qtype == QTYPE::TYPE(TYPE::A) => {
            let address =
                if is_this_machine(&host) { Ok(Ipv4Addr::LOCALHOST) } else { names.address_of(host) };
            match address {
                Ok(address) => {
                    let data = RData::A(address.into());
                    reply.answers.push(ResourceRecord::new(
                        question.qname.clone(),
                        CLASS::IN,
                        TTL_SECONDS,
                        data,
                    ));
                }
                Err(error) => {
                    tracing::warn!("cannot give a name an address: {error}");
                    *reply.rcode_mut() = RCODE::ServerFailure;
                }
            }
        }
        // The name exists, and has no record of any other type.
        Some(_) => {}
    }
    reply.build_bytes_vec_compressed().ok()
}

/// Programs look up the machine's own name in order to reach servers that they have started themselves.
fn is_this_machine(host: &Host) -> bool {
    let name = host.as_text();
    name == "localhost" || name.ends_with(".localhost") || name.eq_ignore_ascii_case(&postern_os::device())
}

#[cfg(test)]
mod tests {
    use simple_dns::{Name, Question};

    use super::*;

    fn ask(names: &mut NameWriter, name: &str, kind: TYPE) -> (RCODE, Vec<Ipv4Addr>) {
        let mut query = Packet::new_query(7);
        query.questions.push(Question::new(Name::new_unchecked(name), kind.into(), CLASS::IN.into(), false));
        let reply = answer(&query.build_bytes_vec().unwrap(), names).unwrap();
        let reply = Packet::parse(&reply).unwrap();
        let addresses = reply.answers.iter().map(|record| match &record.rdata {
            RData::A(record) => Ipv4Addr::from(record.address),
            other => panic!("{other:?}"),
        });
        (reply.rcode(), addresses.collect())
    }

    #[test]
    fn each_name_has_one_ipv4_address_and_no_other_record() {
        let (mut names, _) = NameWriter::new().unwrap();
        let first = (RCODE::NoError, vec![Ipv4Addr::new(198, 18, 0, 1)]);
        assert_eq!(ask(&mut names, "api.example.com", TYPE::A), first);
        assert_eq!(ask(&mut names, "API.example.com", TYPE::A), first);
        assert_eq!(ask(&mut names, "api.example.com", TYPE::AAAA), (RCODE::NoError, vec![]));
        assert_eq!(ask(&mut names, "app.localhost", TYPE::A), (RCODE::NoError, vec![Ipv4Addr::LOCALHOST]));
        assert_eq!(ask(&mut names, "not a name", TYPE::A), (RCODE::NameError, vec![]));
        assert_eq!(answer(b"not a query", &mut names), None);
    }
}
