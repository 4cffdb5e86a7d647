// Tokens whose issuers give them a fixed shape, and passwords in the places that protocols put them.

rule aws_access_key {
  meta:
    description = "An AWS access key id, which usually lies beside its secret"
  strings:
    $long_term = /AKIA[A-Z2-7]{16}/ fullword
    $temporary = /ASIA[A-Z2-7]{16}/ fullword
  condition:
    any of them
}

rule github_token {
  meta:
    description = "A GitHub token"
  strings:
    $classic = /gh[pousr]_[A-Za-z0-9]{36}/ fullword
    $fine_grained = /github_pat_[A-Za-z0-9]{22}_[A-Za-z0-9]{59}/
  condition:
    any of them
}

rule gitlab_token {
  meta:
    description = "A GitLab personal access token"
  strings:
    $token = /glpat-[A-Za-z0-9_-]{20}/
  condition:
    $token
}

rule slack_token {
  meta:
    description = "A Slack bot or user token"
  strings:
    $token = /xox[bp]-[0-9]{10,13}-[0-9]{10,13}-[A-Za-z0-9-]{24}/
  condition:
    $token
}

rule stripe_live_key {
  meta:
    description = "A Stripe secret or restricted key for live payments"
  strings:
    $key = /[sr]k_live_[A-Za-z0-9]{24}/
  condition:
    $key
}

rule json_web_token {
  meta:
    description = "A signed JSON Web Token"
    reference = "RFC 7519"
  strings:
    $token = /eyJ[A-Za-z0-9_-]{14,512}\.eyJ[A-Za-z0-9_-]{10,2048}\.[A-Za-z0-9_-]{40}/
  condition:
    $token
}

rule database_url_with_password {
  meta:
    description = "A connection URL that holds a password"
    reference = "RFC 3986, section 3.2.1"
  strings:
    $url = /(postgres|postgresql|mysql|mongodb|mongodb\+srv|redis|rediss|amqp|amqps):\/\/[\w.-]{0,64}:[\w.%!*+~^=-]{8,128}@[A-Za-z0-9]/
  condition:
    $url
}
