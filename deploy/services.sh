#!/bin/sh
# What each service of docker-compose.yml runs. Any of them can be stopped and started again.
# Files in $EXCHANGE stand in for the mail and telephone calls between real organisations.
set -eu

# Runs a command and leaves its output for another service, unless that has been done already.
hand_over() {
    file="$EXCHANGE/$1"
    shift
    [ -f "$file" ] || { "$@" >"$file.part" && mv "$file.part" "$file"; }
}

receive() {
    until [ -f "$EXCHANGE/$1" ]; do sleep 1; done
    cat "$EXCHANGE/$1"
}

simulator() {
    hand_over simulated ipev simulate hf-t2dm --out "$DATA" ${PEOPLE:+--people "$PEOPLE"}
    cp -R "$DATA/study.yaml" "$DATA/cohorts" "$EXCHANGE"
}

coordinator() {
    [ -f "$IPEV_COORDINATOR_FOLDER/coordinator.json" ] || ipev coordinator init --address "$ADDRESS"
    hand_over lead.invitation ipev coordinator invite-lead demo-lead
    exec ipev coordinator serve
}

lead() {
    [ -f "$IPEV_LEAD_FOLDER/lead.json" ] || ipev lead init --invite "$(receive lead.invitation)"
    for site; do
        hand_over "$site.invitation" ipev site invite "$site"
    done
    roster=
    for site; do
        ipev site confirm "$site" "$(receive "$site.enrolled" | sed -n 's/^Fingerprint: //p')"
        roster="$roster --site $site"
    done
    hand_over posted ipev study post "$EXCHANGE/study.yaml" $roster
    ipev study results hf-t2dm --wait --out "$RESULTS"
    ipev study status hf-t2dm
}

agent() {
    hand_over "$1.enrolled" ipev agent init --invite "$(receive "$1.invitation")" --cdm "$DATA/$1"
    receive posted
    # The data are simulated. At a real site, a person reads the review and then approves.
    hand_over "$1.reviewed" ipev agent review hf-t2dm
    hand_over "$1.approved" ipev agent approve hf-t2dm --version 1
    exec ipev agent run --poll 2
}

"$@"
