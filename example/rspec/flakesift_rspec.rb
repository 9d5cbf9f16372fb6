# frozen_string_literal: true

# Lets flakesift list a project's RSpec examples, and run some in an order. flakesift.toml beside this has the commands.

require 'rspec/core'

# An example is named by its file and its full description.
module FlakesiftRSpec
  def self.ids
    @ids ||= begin
      seen = Hash.new(0)
      RSpec.world.all_examples.to_h do |example|
        id = "#{example.file_path.delete_prefix('./')}::#{example.full_description}".gsub(/[[:cntrl:]]/, ' ').strip
        [example, (seen[id] += 1) == 1 ? id : "#{id} ##{seen[id]}"]
      end
    end
  end

  def self.places
    @places ||= File.readlines(ENV.fetch('FLAKESIFT_TESTS'), chomp: true, encoding: 'UTF-8').each_with_index.to_h
  end

  # A group comes where its last example does.
  def self.place_of(item)
    examples = item.is_a?(RSpec::Core::Example) ? [item] : item.descendant_filtered_examples
    examples.filter_map { |example| places[ids[example]] }.max || -1
  end

  def self.leave_out_the_rest
    RSpec.world.all_example_groups.each { |group| group.filtered_examples.select! { |one| places.key?(ids[one]) } }
  end

  # Prints each id.
  class List
    RSpec::Core::Formatters.register self, :example_started

    def initialize(output)
      @output = output
    end

    def example_started(notification)
      @output.puts FlakesiftRSpec.ids[notification.example]
    end
  end

  # Writes TAP. Its plan comes last, so a run that dies has none.
  class Tap
    RSpec::Core::Formatters.register self, :example_finished, :dump_summary

    def initialize(output)
      @output = output.tap { |file| file.sync = true }
    end

    def example_finished(notification)
      result = notification.example.execution_result
      id = FlakesiftRSpec.ids[notification.example].gsub(/[\\#]/) { |special| "\\#{special}" }
      @output.puts "#{'not ' if result.status == :failed}ok - #{id}#{' # SKIP' if result.status == :pending}"
      result.exception&.message&.strip&.each_line { |line| @output.puts "# #{line}" }
    end

    def dump_summary(summary)
      @output.puts "1..#{summary.example_count}"
    end
  end
end

if ENV.key?('FLAKESIFT_TESTS')
  RSpec.configure do |config|
    config.register_ordering(:global) { |items| items.sort_by { |item| FlakesiftRSpec.place_of(item) } }
    # So that the project's own settings do not undo this.
    config.force(order: 'global', fail_fast: false)
    config.before(:suite) { FlakesiftRSpec.leave_out_the_rest }
  end
end
