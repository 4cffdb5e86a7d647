// HTTP/1 as it crosses a socket. Real line ends tell it from documentation and format strings.

rule http_request {
  meta:
    description = "A request line and the start of its first header"
    reference = "RFC 9112, section 3"
  strings:
    $request = /(GET|POST|PUT|DELETE|PATCH|HEAD) \/[!-~]{0,2000} HTTP\/1\.[01]\r\n[A-Za-z-]{2,40}: [A-Za-z0-9*\[]/
  condition:
    $request
}

rule http_cookie {
  meta:
    description = "A cookie that was sent or set"
    reference = "RFC 6265, section 4"
  strings:
    $cookie = /\r\n([Ss]et-)?[Cc]ookie: [\w.-]{1,64}=[\w.+\/=-][!-:<-~]{7}/
  condition:
    $cookie
}

rule http_authorization {
  meta:
    description = "Basic or bearer credentials in a request"
    reference = "RFC 7617, RFC 6750"
  strings:
    $header = /[Aa]uthorization: (Basic|Bearer) [\w.~+\/=-]{12,2000}\r\n/
  condition:
    $header
}
