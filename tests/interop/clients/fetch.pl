# Usage: fetch.pl LWP|Tiny URL...
use v5.32;

my ($library, @urls) = @ARGV;
my %options;
$options{agent} = $ENV{AGENT} if $ENV{AGENT};
$options{timeout} = $ENV{READ_TIMEOUT} if $ENV{READ_TIMEOUT};
for my $url (@urls) {
    if ($library eq "LWP") {
        require LWP::UserAgent;
        my $response = LWP::UserAgent->new(%options)->get($url);
        say $response->code, " ", $response->content =~ s/\s+$//r;
    } else {
        require HTTP::Tiny;
        my $response = HTTP::Tiny->new(%options)->get($url);
        say $response->{status}, " ", $response->{content} =~ s/\s+$//r;
    }
}
