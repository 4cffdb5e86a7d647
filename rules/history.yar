// Traces of what a person typed and looked at.

rule bash_history {
  meta:
    description = "A command in a bash history file that keeps times"
    reference = "bash(1), HISTTIMEFORMAT"
  strings:
    $entry = /\n#1[5-9][0-9]{8}\n[a-z.\/~][ -~]{1,400}\n/
  condition:
    $entry
}

rule zsh_history {
  meta:
    description = "A command in zsh's extended history"
    reference = "zshoptions(1), EXTENDED_HISTORY"
  strings:
    $entry = /: 1[5-9][0-9]{8}:[0-9]{1,6};[a-z.\/~][ -~]{1,400}\n/
  condition:
    $entry
}

rule fish_history {
  meta:
    description = "A command in fish's history"
  strings:
    $entry = /- cmd: [ -~]{2,400}\n  when: 1[5-9][0-9]{8}/
  condition:
    $entry
}

rule web_search {
  meta:
    description = "The address of a web search, with what was searched for"
  strings:
    $url = /https:\/\/(www\.google\.[a-z.]{2,6}\/search|duckduckgo\.com\/|www\.bing\.com\/search)\?([\w.=-]{1,40}&){0,4}q=[A-Za-z0-9][\w%+.-]{2}/
  condition:
    $url
}

rule private_window_site {
  meta:
    description = "A site that Firefox opened in a private window"
  strings:
    $origin = /https?:\/\/[a-z0-9][a-z0-9.:-]{3,100}\^privateBrowsingId=1/
  condition:
    $origin
}

rule http_referer {
  meta:
    description = "The page that a browser came from"
    reference = "RFC 9110, section 10.1.3"
  strings:
    $header = /\r\n[Rr]eferer: https?:\/\/[a-z0-9][!-~]{3}/
  condition:
    $header
}
