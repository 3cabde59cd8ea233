#!/usr/bin/env bash
# Usage: examples/names.sh NAME [PAIRS]
# Writes NAME.de and NAME.en, a task for `translate --copy`. No name occurs twice, so none is in a vocabulary. A person
# has one name or two, and a passive sentence becomes an active one, so the names must also change places.
set -euo pipefail

stem=${1:-} pairs=${2:-10000}
if [[ -z $stem || ! $pairs =~ ^[1-9][0-9]{0,4}$ ]] || ((pairs > 60000)); then
  echo "usage: $0 NAME [PAIRS], with 1 to 60000 pairs" >&2
  exit 1
fi

syllables=({b,d,f,g,k,l,m,n,p,r,s,t,v,z}{a,e,i,o,u})
verbs=(besucht:besucht:visits sieht:gesehen:sees ruft:gerufen:calls findet:gefunden:finds fragt:gefragt:asks)
titles=(: : 'Frau :Mrs ' 'Doktor :Doctor ')
times=(: ' heute: today' ' wieder: again' ' morgen: tomorrow')
state=1 names=0

# Sets `drawn` to a number below $1. RANDOM would differ between versions of bash.
draw() { state=$((state * 48271 % 2147483647)) drawn=$((state % $1)); }

# Sets `name`. The multiplier shares no factor with the 70 syllables, so all 343,000 names come before one repeats.
new_name() {
  local n=$((++names * 104729 % 343000))
  name=${syllables[n % 70]^}${syllables[n / 70 % 70]}${syllables[n / 4900]}
}

# Sets `person` to GERMAN:ENGLISH.
new_person() {
  local full title
  new_name && full=$name
  draw 2 && ((drawn)) && new_name && full+=" $name"
  draw ${#titles[@]} && title=${titles[drawn]}
  person=${title%:*}$full:${title#*:}$full
}

for ((i = 0; i < pairs; ++i)); do
  new_person && subject=$person
  new_person && object=$person
  new_name && town=$name
  draw ${#verbs[@]} && verb=${verbs[drawn]} && forms=${verb%:*}
  draw ${#times[@]} && when=${times[drawn]}
  draw 3
  case $drawn in
    0) echo "${subject%:*} ${forms%:*}${when%:*} ${object%:*} in $town." ;;
    1) echo "${object%:*} wird${when%:*} in $town von ${subject%:*} ${forms#*:}." ;;
    2) echo "In $town wird ${object%:*}${when%:*} von ${subject%:*} ${forms#*:}." ;;
  esac
  echo "${subject#*:} ${verb##*:} ${object#*:} in $town${when#*:}." >&3
done >"$stem.de" 3>"$stem.en"
