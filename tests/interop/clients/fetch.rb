# Usage: fetch.rb URL...
require "net/http"

headers = ENV["AGENT"] ? { "User-Agent" => ENV["AGENT"] } : {}
ARGV.map { |url| URI(url) }.each do |url|
  client = Net::HTTP.new(url.host, url.port)
  client.use_ssl = url.scheme == "https"
  client.read_timeout = ENV["READ_TIMEOUT"].to_f if ENV["READ_TIMEOUT"]
  response = client.get(url.path, headers)
  puts "#{response.code} #{response.body.strip}"
end
